"""A phase that has lasted far longer than it ever did, or a first step that does nothing."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from stepwatch._analysis.job import Job
from stepwatch._analysis.results import Culprit, Hang, Progress
from stepwatch._findings.finding import Finding
from stepwatch._findings.ledger import Ledger
from stepwatch._units import duration, ranks


def find(job: Job, ledger: Ledger) -> Iterator[Finding]:
    progress = job.progress
    if hang := progress.hang:
        culprit = progress.culprit
        advice = "The process is alive. The stack shows what it is waiting for."
        if hang.usual_s is None and not hang.first_time:
            advice = "Check that the process still runs, and that it can write to the run's folder."
        if culprit and culprit.state != "hung":
            advice = "The other ranks will wait until their collective times out: stop the job."
        yield Finding(
            kind="hang",
            phase=progress.phase,
            rank=culprit.rank if culprit else None,
            cost_s=hang.seconds,
            severity="severe",
            where=progress.where,
            message=message(progress, hang),
            advice=advice,
        )


def claim_its_time(job: Job, ledger: Ledger) -> None:
    """Claims the cycle in which the job hangs, so that no rule takes the hang for slow code."""
    is_last = np.arange(len(job.training.table)) == len(job.training.table) - 1
    for phase in ledger.phases:
        ledger.claim(phase, ledger.left(phase) * is_last)


def _place(progress: Progress | Culprit) -> str:
    line = f" at {progress.where}" if progress.where else ""
    step = f"after step {progress.step:,}" if progress.step else "in the first step"
    return f"{progress.phase or 'an unknown phase'} {step}{line}"


def of_culprit(culprit: Culprit) -> str:
    fate = {"hung": "is stuck in", "dead": "is dead, last seen in"}.get(culprit.state)
    fate = fate or f"failed with {culprit.error}, last seen in"
    waiting = f"; waiting for it: {ranks(culprit.waiting)}" if culprit.waiting else ""
    return f"rank {culprit.rank} on {culprit.host} {fate} {_place(culprit)}{waiting}"


def message(progress: Progress, hang: Hang) -> str:
    here = _place(progress)
    if progress.culprit:
        return f"Hang: no progress for {duration(hang.seconds)}; {of_culprit(progress.culprit)}."
    if hang.first_time:
        why = "that collective has never completed"
        if hang.idle_s is not None:
            why = f"the job has used no CPU for {duration(hang.idle_s)}, so it isn't compiling"
        return f"Hang: {duration(hang.seconds)} in {here}; {why}."
    if hang.usual_s is None:
        return (
            f"Hang: the process has written nothing for {duration(hang.seconds)}; it is "
            f"stopped, holds the GIL, or can't reach its disk. It was last seen in {here}."
        )
    return (
        f"Hang: {duration(hang.seconds)} in {here}; "
        f"until now, that took at most {duration(hang.usual_s)}."
    )
