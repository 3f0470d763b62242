"""Validation or saving takes much of the loop."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from stepwatch._analysis import lines
from stepwatch._analysis.job import Job
from stepwatch._analysis.whatif.prediction import Change
from stepwatch._findings import gain, thresholds
from stepwatch._findings.finding import Finding, where
from stepwatch._findings.ledger import Ledger
from stepwatch._runfile import phases
from stepwatch._units import percent


def find_validation(job: Job, ledger: Ledger) -> Iterator[Finding]:
    own, cost, others = _cost_to_the_job(job, ledger, phases.VALIDATION)
    if not (level := ledger.severity(cost)):
        return
    table, spent = own.training.table, own.loop_time_s[phases.VALIDATION]
    loading = table.tree.booked_to(phases.VALIDATION) & table.tree.inside(phases.DATA)
    in_loader, recurs = float(table.seconds(loading).sum()) / spent, _recurs(own, phases.VALIDATION)
    what = "validation" if recurs else "a single validation pass"
    message = f"{what} takes {ledger.of_loop(spent)}{others}"
    advice = "Validate less often, on a subset, or with larger batches."
    if not recurs:
        advice = "It ran once, so it matters less in a longer job. Larger batches would help."
    if in_loader > thresholds.MAIN_PART:
        message += f", and spends {percent(in_loader)} of that waiting for its loader"
        advice = "Speed up the validation loader"
        advice += " or cache its batches, or validate less often." if recurs else ". It ran once."
    tree, line = table.tree, None
    beside_the_model = tree.booked_to(phases.VALIDATION) & ~tree.inside(
        phases.DATA, *phases.MODEL_WORK
    )
    if (own_s := float(table.seconds(beside_the_model).sum())) > thresholds.MAIN_PART * spent:
        line = lines.culprit([lines.in_loop(own.training, beside_the_model)])
    if line and line.frame.is_users and not line.library and line.share.least * own_s > spent / 3:
        message += f", and {line.share.in_words(own_s / spent)} of that is in {line}"
        advice = "Make that code cheaper, as with array operations, or validate less often."
    else:
        line = None
    yield Finding(
        kind="validation-heavy",
        phase=phases.VALIDATION,
        rank=own.training.process.file.rank if others else None,
        cost_s=cost,
        severity=level,
        where=where(line),
        message=f"Validation-heavy ({level}): {message}.",
        advice=advice,
        prediction=_with_less(own, phases.VALIDATION, "Validating half as much")
        if recurs
        else None,
    )


def find_checkpoints(job: Job, ledger: Ledger) -> Iterator[Finding]:
    own, cost, others = _cost_to_the_job(job, ledger, phases.CHECKPOINT)
    if level := ledger.severity(cost):
        recurs = _recurs(own, phases.CHECKPOINT)
        yield Finding(
            kind="checkpoint-heavy",
            phase=phases.CHECKPOINT,
            rank=own.training.process.file.rank if others else None,
            cost_s=cost,
            severity=level,
            message=f"Checkpoint-heavy ({level}): {'saving' if recurs else 'a single save'} takes "
            f"{ledger.of_loop(cost)}{others}.",
            advice="Save less often, to a faster disk, or from a background thread."
            if recurs
            else "It ran once, so it matters less in a longer job. A faster disk would help.",
            prediction=_with_less(own, phases.CHECKPOINT, "Saving half as often")
            if recurs
            else None,
        )


def _with_less(job: Job, phase: str, halved: str) -> gain.Gain:
    """Returns the gain of anything from half of a phase to next to none of it."""
    replays = (job.replay.predict(Change(faster={phase: factor})) for factor in (2, 100))
    least, most = (one.loop_s - one.predicted_loop_s for one in replays)
    return gain.between(job, f"{halved} or less", least, most)


def _recurs(job: Job, phase: str) -> bool:
    """Whether it came after more than one step of a training."""
    table = job.training.table
    return int(np.count_nonzero(table.seconds_of(phase))) > len(table.trainings())


def _cost_to_the_job(job: Job, ledger: Ledger, phase: str) -> tuple[Job, float, str]:
    """Claims a phase. Returns the rank that it counts for, its cost, and words on that rank.

    If one rank does a phase alone, the others wait for it: then its time is the job's.
    """
    spent = {
        n: phases.by_phase(rank.loop_own_times).get(phase, 0.0) for n, rank in job.ranks.items()
    }
    most, cost = max(spent, key=spent.__getitem__), ledger.claim(phase)
    if len(spent) == 1 or spent[most] <= 2 * sorted(spent.values())[-2]:
        return job, cost, ""
    ledger.claim(phases.SYNC, spent[most] - ledger.spent_s(phase))
    cost *= spent[most] / ledger.spent_s(phase)
    return job.of_rank(most), cost, f" on rank {most}, while the others wait"
