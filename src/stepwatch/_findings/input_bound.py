"""The loop waits for its batches."""

from __future__ import annotations

from collections.abc import Iterator
from statistics import fmean

from stepwatch._analysis.process import Process
from stepwatch._analysis.run import Run
from stepwatch._findings.finding import Finding, severity, share_of_loop
from stepwatch._runfile import phases
from stepwatch._units import duration


def find(run: Run) -> Iterator[Finding]:
    waited = run.loop_time_s.get(phases.DATA, 0.0)
    # The very first batches come once, however long the job is: no fix saves that wait.
    cost = waited - fmean(_warmup_excess(process) for process in run.ranks.values())
    if run.first and severity(run, cost):
        level = severity(run, waited)
        per_step = duration(waited / run.first.steps.fused.sum())
        yield Finding(
            kind="input-bound",
            phase=phases.DATA,
            cost_s=cost,
            severity=level,
            message=f"Input-bound ({level}): data wait takes "
            f"{share_of_loop(run, waited)}, {per_step} a step.",
            advice=_advice(run, run.first),
        )


def _warmup_excess(process: Process) -> float:
    if not process.steady.any():
        return 0.0
    waits = process.per_step(process.timeline.booked_to(phases.DATA))
    warm = waits[: process.warmup_rows]
    return max(0.0, float(warm.sum() - len(warm) * waits[process.steady].mean()))


def _advice(run: Run, process: Process) -> str:
    workers = run.loader.get("num_workers")
    if workers is None:
        return "Prepare batches ahead in other processes, or cache the per-sample work."
    if workers == 0:
        return "The loader has num_workers=0: give it workers, or make each sample cheaper."
    waits = process.per_step(process.timeline.booked_to(phases.DATA))[process.steady]
    at_starts = waits[process.steps.opens_pass[process.steady]].sum()
    if at_starts > waits.sum() / 2 and not run.loader.get("persistent_workers"):
        return "Most of the wait is workers starting in each epoch: set persistent_workers=True."
    return f"num_workers={workers} doesn't keep up: make samples cheaper, or add workers."
