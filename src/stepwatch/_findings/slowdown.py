"""Steps became slower: for good, or for a while. Each training is judged alone."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from stepwatch._analysis import lines, trends
from stepwatch._analysis.job import Job
from stepwatch._analysis.lines import Line
from stepwatch._findings import gain, thresholds
from stepwatch._findings.finding import Finding, at, where
from stepwatch._findings.ledger import Ledger
from stepwatch._runfile import phases
from stepwatch._runfile.columns import Floats, Ints
from stepwatch._runfile.notes import InspectedRound
from stepwatch._units import duration

PASSING_STALL = "passing-stall"
_ADVICE = {  # by whether the rise is gradual
    True: "Look for something that grows with each step, such as a list or a graph.",
    False: "Check what changed at that step: the data, a cache or a schedule.",
}


class _SlowStretch:
    """Some slow cycles against some usual ones."""

    def __init__(self, job: Job, ledger: Ledger, seconds: Floats, slow: Ints, usual: Ints) -> None:
        self._job, self._ledger, self._seconds, self._usual = job, ledger, seconds, usual
        self._count = count = job.training.table.steps.count
        self.before, self.after = (
            seconds[rows].sum() / count[rows].sum() for rows in (usual, slow)
        )
        self._grown = ledger.growth(slow, usual)
        self.phase, self.grown_s = next(iter(self._grown.items()))
        has_doubled = self.grown_s >= ledger.mean(ledger.left(self.phase), usual)
        stands_out = self.after >= thresholds.SLOWDOWN * self.before or has_doubled
        # A wait for other ranks is their doing.
        self.is_real = stands_out and self.phase != phases.SYNC and not self._has_more_work(slow)
        self.is_real &= not self._is_for_lack_of_cores(slow)
        self.line: Line | None = None
        if self.phase not in phases.MODEL_WORK:
            self.line = lines.culprit(
                job.samples_of(self.phase, np.isin(np.arange(len(count)), slow))
            )

    def _has_more_work(self, slow: Ints) -> bool:
        steps = self._job.training.table.steps
        work = steps.tokens if steps.tokens.min() > 0 else steps.samples
        if work.min() <= 0:
            return False
        after, before = (
            self._seconds[rows].sum() / work[rows].sum() for rows in (slow, self._usual)
        )
        return bool(after < thresholds.SAME_PACE_FOR_THE_WORK * before)

    def _is_for_lack_of_cores(self, slow: Ints) -> bool:
        """Whether other processes' use of the cores accounts for the rise.

        The loop's thread sleeps through a wait for workers, so there the sign is that their batches
        took no more work to make.
        """
        waited = self._job.contention_s
        after, before = (
            waited[rows].sum() / self._count[rows].sum() for rows in (slow, self._usual)
        )
        if after - before >= thresholds.CONTENDED_RISE * (self.after - self.before):
            return True
        making = self._job.replay.making if self._job.training_workers else None
        if self.phase != phases.DATA or making is None:
            return False
        after, before = (making.seconds[rows].mean() for rows in (slow, self._usual))
        return bool(after < thresholds.SAME_PACE_FOR_THE_WORK * before)

    def claim(self, rows: Ints) -> float:
        """Returns what these rows cost beyond the usual pace, or 0 if that is no finding."""
        spent, ledger = self._seconds[rows].sum(), self._ledger
        cost = float(spent - self.before * self._count[rows].sum())
        if not (self.is_real and spent >= thresholds.SHORTEST_SLOWDOWN_S and ledger.severity(cost)):
            return 0.0
        grown, claimed = {name: by for name, by in self._grown.items() if by > 0}, 0.0
        for name, by in grown.items():
            left = ledger.left(name) * np.isin(np.arange(len(self._count)), rows)
            claimed += ledger.claim(
                name, left * cost * by / sum(grown.values()) / max(left.sum(), 1e-12)
            )
        return claimed


def _steady_rows(job: Job) -> Iterator[Ints]:
    """Yields each training's steady rows, without the last, which holds whatever ends it."""
    for rows in job.training.table.trainings():
        yield rows.start + np.flatnonzero(job.training.is_steady[rows.start : rows.stop - 1])


def _cycle_seconds(job: Job, ledger: Ledger) -> Floats:
    table = job.training.table
    return np.minimum(ledger.left_in_steps(), table.training_s)


def _paces(job: Job, seconds: Floats, rows: Ints) -> Floats:
    """Returns the time of a step, evenly through the steps of some rows."""
    steps = job.training.table.steps
    cycles = steps.cycles[rows]
    return trends.regrouped(seconds[rows], cycles) / trends.regrouped(steps.count[rows], cycles)


def _first_step(job: Job, rows: Ints) -> int:
    return int(job.training.numbers[rows[0]] - job.training.table.steps.count[rows[0]] + 1)


def find_lasting(job: Job, ledger: Ledger) -> Iterator[Finding]:
    seconds, steps = _cycle_seconds(job, ledger), job.training.table.steps
    for rows in _steady_rows(job):
        if (rise := trends.lasting_rise(_paces(job, seconds, rows))) is None:
            continue
        first, late = (
            trends.row_of_group(at, steps.cycles[rows]) for at in (rise.first, rise.late)
        )
        if not first:
            continue
        stretch = _SlowStretch(job, ledger, seconds, rows[late:], rows[:first])
        cost, step = stretch.claim(rows[first:]), _first_step(job, rows[first:])
        if level := ledger.severity(cost):
            when = "about step" if rise.is_gradual or steps.is_merged.any() else "step"
            verb = "grows" if rise.is_gradual else "jumps"
            advice, evidence, line = _ADVICE[rise.is_gradual], "", where(stretch.line)
            if stretch.phase == phases.BACKWARD and (grown := _growing_graph(job)):
                advice, line = (
                    "Detach what one step passes to the next: state = state.detach().",
                    grown.sites[0],
                )
                evidence = (
                    f" The graph grows: backward, at {line}, runs through {grown.earlier_nodes:,} "
                    f"operators from earlier steps as well as the step's own {grown.nodes:,}."
                )
            if rise.is_gradual and stretch.phase == phases.OTHER:  # it grew in the first steps too
                most = cost + ledger.left_s(phases.OTHER)
                prediction = gain.between(job, "Without what grows", cost, most)
            else:
                prediction = gain.saving(job, "At the earlier speed", stretch.phase, cost)
            yield Finding(
                kind="slowdown",
                phase=stretch.phase,
                cost_s=cost,
                severity=level,
                where=line,
                step=step,
                message=f"Slowdown ({level}): from {when} {step:,} on, step time {verb} from "
                f"{duration(stretch.before)} to {duration(stretch.after)}; {stretch.phase} grew "
                f"most, by {duration(stretch.grown_s)}{at(stretch.line)}.{evidence}",
                advice=advice,
                prediction=prediction,
            )


def _growing_graph(job: Job) -> InspectedRound | None:
    rounds = job.training.rounds
    grows = len(rounds) > 1 and rounds[-1].earlier_nodes > rounds[0].earlier_nodes + rounds[0].nodes
    return rounds[-1] if grows else None


def find_passed(job: Job, ledger: Ledger) -> Iterator[Finding]:
    seconds, steps = _cycle_seconds(job, ledger), job.training.table.steps
    for rows in _steady_rows(job):
        if (spell := trends.slow_spell(_paces(job, seconds, rows))) is None:
            continue
        first, last = (
            trends.row_of_group(at, steps.cycles[rows]) for at in (spell.start, spell.stop)
        )
        if not len(slow := rows[first:last]):
            continue
        stretch = _SlowStretch(job, ledger, seconds, slow, np.delete(rows, slice(first, last)))
        which = "steps from about" if steps.is_merged.any() else "steps"
        near = rows[max(0, first - 1) : last + 1]  # a merged row there may hold a part of it
        cost = stretch.claim(np.union1d(slow, near[steps.is_merged[near]]))
        step = _first_step(job, slow)
        if level := ledger.severity(cost):
            yield Finding(
                kind=PASSING_STALL,
                phase=stretch.phase,
                cost_s=cost,
                severity=level,
                where=where(stretch.line),
                step=step,
                message=f"Passing stall ({level}): {which} {step:,} to "
                f"{job.training.numbers[slow[-1]]:,} took {duration(stretch.after)} instead of "
                f"{duration(stretch.before)}, in {stretch.phase}{at(stretch.line)}. That is "
                f"{ledger.of_loop(cost)}.",
                advice="The job recovered. Check what else happened on the machine at that time.",
            )


def is_a_passing_stall_of_the_model(finding: Finding) -> bool:
    """Whether it leaves the healthy verdict standing: the time still went to the model."""
    return finding.kind == PASSING_STALL and finding.phase in phases.MODEL_WORK
