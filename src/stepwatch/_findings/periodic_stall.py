"""Every so many steps or seconds, one step takes far longer."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from stepwatch._analysis import blame, patterns
from stepwatch._analysis.run import Run
from stepwatch._findings import gain
from stepwatch._findings.finding import Finding, at, severity, share_of_loop, where
from stepwatch._runfile import phases
from stepwatch._units import counted, duration

_LONGEST_SCHEDULE = 16  # as for a GAN's second model, which trains in every fifth step


def find(run: Run) -> Iterator[Finding]:
    cycles, timeline = run.cycles, run.cycles.process.timeline
    rows, excess = cycles.stalls.rows, cycles.stalls.excess_s
    # A wait for an epoch's first batch has a rule of its own.
    own = ~(cycles.opens_pass[rows] & (cycles.of_phase(phases.DATA)[rows] > excess / 2))
    rows, excess = rows[own], excess[own]
    moments = timeline.time[cycles.start[rows]] / 1e9
    by_step = patterns.rhythm(cycles.step[rows], excess, 0.02)
    beats = by_step if len(by_step) else patterns.rhythm(moments, excess, 0.1)
    cost = float(excess[beats].sum())
    if not (level := severity(run, cost)):
        return
    calm = cycles.process.steady.copy()
    calm[cycles.stalls.rows] = False
    phase = next(iter(cycles.growth(rows[beats], np.flatnonzero(calm))))
    period = round(float(np.median(np.diff(cycles.step[rows[beats]]))))
    if _is_by_design(run, phase, period):
        return
    every = (
        counted(period, "step") if len(by_step) else duration(np.median(np.diff(moments[beats])))
    )
    line = blame.line_in_cycles(run, phase, rows[beats])
    yield Finding(
        kind="periodic-stall",
        phase=phase,
        cost_s=cost,
        severity=level,
        where=where(line),
        step=int(cycles.step[rows[beats[0]]]),
        period_steps=period,
        message=f"Periodic stall ({level}): {duration(cost / len(beats))} every {every}, in "
        f"{phase}{at(line)}; that is {share_of_loop(run, cost)}.",
        advice="Fetch it ahead, or spread its work over the batches."
        if phase == phases.DATA
        else "Do it less often, or in a background thread.",
        prediction=gain.without(run, "Without it", phase, cost),
    )


def _is_by_design(run: Run, phase: str, period: int) -> bool:
    """Updates come in a rhythm, and so do the batches of workers that don't keep up."""
    process = run.cycles.process
    per_update = round(process.steps.fused.sum() / (process.updates or np.inf))
    if phase == phases.DATA:
        return period <= max(run.loader.get("num_workers", 0), per_update, 4)
    return phase in phases.MODEL_WORK and period <= max(per_update, _LONGEST_SCHEDULE)
