"""Steps became slower, and stayed so."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from stepwatch._analysis import blame, patterns
from stepwatch._analysis.run import Run
from stepwatch._findings import gain
from stepwatch._findings.finding import Finding, at, severity, where
from stepwatch._runfile import ops, phases
from stepwatch._runfile.tracks import Ints
from stepwatch._units import duration

# A shared machine's pace wanders by this much. Less counts only if one phase has doubled.
_BEYOND_NOISE = 1.6
_SHORTEST_S = 1.0


def find(run: Run) -> Iterator[Finding]:
    cycles, process = run.cycles, run.cycles.process
    rows = np.flatnonzero(process.steady[:-1])  # the last cycle holds whatever ends the loop
    fused = process.steps.fused
    rise = patterns.lasting_rise(cycles.seconds[rows] / fused[rows])
    if rise is None or not rise.first:
        return
    early, later, late = rows[: rise.first], rows[rise.first :], rows[rise.late :]
    before, after = (cycles.seconds[some].sum() / fused[some].sum() for some in (early, late))
    phase, grown = next(iter(cycles.growth(late, early).items()))
    stands_out = after >= _BEYOND_NOISE * before or grown >= cycles.of_phase(phase)[early].mean()
    cost = float(cycles.seconds[later].sum() - before * fused[later].sum())
    is_real = stands_out and cycles.seconds[later].sum() >= _SHORTEST_S
    if is_real and not _has_more_work(run, early, late) and (level := severity(run, cost)):
        step = int(cycles.step[later[0]] - fused[later[0]] + 1)
        line = None if phase in phases.MODEL_WORK else blame.line_in_cycles(run, phase, late)
        when = f"{'about ' * rise.is_gradual}step {step:,}"
        verb = "grows" if rise.is_gradual else "goes"
        yield Finding(
            kind="slowdown",
            phase=phase,
            cost_s=cost,
            severity=level,
            where=where(line),
            step=step,
            message=f"Slowdown ({level}): from {when} on, a step {verb} from {duration(before)} "
            f"to {duration(after)}; {phase} grew most, by {duration(grown)}{at(line)}.",
            advice="Look for something that grows with each step, such as a list or a graph."
            if rise.is_gradual
            else "Look at what changed there: the data, a cache, a schedule, the machine's load.",
            prediction=gain.without(run, "At the early pace", phase, cost),
        )


def _has_more_work(run: Run, early: Ints, late: Ints) -> bool:
    """Larger batches may take longer."""
    process, seconds = run.cycles.process, run.cycles.seconds
    tokens = process.timeline.marks(ops.TOKENS).value
    work = tokens if len(tokens) == len(seconds) else process.steps.size
    if work.min() <= 0:
        return False
    return bool(
        seconds[late].sum() / work[late].sum() < 1.2 * seconds[early].sum() / work[early].sum()
    )
