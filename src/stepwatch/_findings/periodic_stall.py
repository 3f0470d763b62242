"""Every so many steps or seconds, one step takes far longer."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from stepwatch._analysis import lines, trends
from stepwatch._analysis.job import Job
from stepwatch._analysis.table import stalls
from stepwatch._findings import gain, thresholds
from stepwatch._findings.finding import Finding, at, where
from stepwatch._findings.ledger import Ledger
from stepwatch._runfile import phases
from stepwatch._units import counted, duration


def find(job: Job, ledger: Ledger) -> Iterator[Finding]:
    training, steps = job.training, job.training.table.steps
    # A wait for an epoch's first batch has a rule of its own.
    stall_s = stalls.within_passes(training.table, training.stall_s)
    rows = np.flatnonzero(stall_s)
    excess, moments = stall_s[rows], steps.start[rows] / 1e9
    by_step = trends.rhythm(training.numbers[rows], excess, thresholds.STEP_TOLERANCE)
    recurring = (
        by_step if len(by_step) else trends.rhythm(moments, excess, thresholds.CLOCK_TOLERANCE)
    )
    if not len(recurring):
        return
    is_stall = np.isin(np.arange(len(steps)), rows[recurring])
    # Of the stalls in a long run's merged rows, as many recur as of those that are still apart.
    stalled = (
        stall_s * is_stall + steps.merged_stall_ns / 1e9 * excess[recurring].sum() / excess.sum()
    )
    if not ledger.severity(float(stalled.sum())):
        return
    times = stalled.sum() / excess[recurring].mean()
    is_calm = training.is_steady & (training.stall_s == 0) & (steps.merged_stall_ns == 0)
    phase = next(iter(ledger.growth(is_stall, is_calm)))
    period = round(float(np.median(np.diff(training.numbers[is_stall]))))
    stalled = np.minimum(stalled, ledger.left(phase))
    if _is_by_design(job, phase, period) or not (level := ledger.severity(float(stalled.sum()))):
        return
    cost, line = ledger.claim(phase, stalled), lines.culprit(job.samples_of(phase, is_stall))
    every = (
        counted(period, "step")
        if len(by_step)
        else duration(np.median(np.diff(moments[recurring])))
    )
    advice = "If the next step doesn't need it, do it in a background thread or less often."
    label = "In the background"
    if phase == phases.DATA:
        advice, label = "Prefetch it, or spread that work over the batches.", "Prefetched"
    yield Finding(
        kind="periodic-stall",
        phase=phase,
        cost_s=cost,
        severity=level,
        where=where(line),
        step=int(training.numbers[is_stall][0]),
        period_steps=period,
        message=f"Periodic stall ({level}): {duration(cost / times)} every {every}, in "
        f"{phase}{at(line)}. That is {ledger.of_loop(cost)}.",
        advice="If training needs it, make it cheaper." if phase in phases.MODEL_WORK else advice,
        prediction=None if phase in phases.MODEL_WORK else gain.saving(job, label, phase, cost),
    )


def _is_by_design(job: Job, phase: str, period: int) -> bool:
    """Whether the period is that of the updates, or of workers that deliver in bursts."""
    work, workers = job.training.work, job.training.process.loader.num_workers or 0
    per_update = round((work.steps or 0) / (work.updates or np.inf))
    if phase == phases.DATA:
        return period <= max(workers, per_update, thresholds.PREFETCH_RHYTHM)
    if phase in phases.MODEL_WORK:
        return period <= max(per_update, thresholds.LONGEST_SCHEDULE)
    # Another rank's stall, or an update by hand.
    return phase == phases.SYNC or period == per_update > 1
