"""Saving takes much of the loop."""

from __future__ import annotations

from collections.abc import Iterator

from stepwatch._analysis.run import Run
from stepwatch._analysis.whatif.prediction import Change
from stepwatch._findings import gain
from stepwatch._findings.finding import (
    Finding,
    as_the_job_feels,
    others_wait,
    severity,
    share_of_loop,
)
from stepwatch._runfile import phases


def find(run: Run) -> Iterator[Finding]:
    run, rank = as_the_job_feels(run, phases.CHECKPOINT)
    cost = run.loop_time_s.get(phases.CHECKPOINT, 0.0)
    if level := severity(run, cost):
        yield Finding(
            kind="checkpoint-heavy",
            phase=phases.CHECKPOINT,
            rank=rank,
            cost_s=cost,
            severity=level,
            message=f"Checkpoint-heavy ({level}): saving takes {share_of_loop(run, cost)}"
            f"{others_wait(rank)}.",
            advice="Save less often, to a faster disk, or from a background thread.",
            prediction=gain.priced(
                run, "Saving half as often", Change(faster={phases.CHECKPOINT: 2})
            ),
        )
