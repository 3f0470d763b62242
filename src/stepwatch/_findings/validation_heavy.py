"""Validation takes much of the loop."""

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
from stepwatch._units import percent


def find(run: Run) -> Iterator[Finding]:
    run, rank = as_the_job_feels(run, phases.VALIDATION)
    spent = run.loop_time_s.get(phases.VALIDATION, 0.0)
    cost = spent - _part(run, phases.COMPILE)
    if level := severity(run, cost):
        loading = _part(run, phases.DATA) / spent
        message = f"Validation-heavy ({level}): validation takes {share_of_loop(run, spent)}"
        message += others_wait(rank)
        advice = "Validate less often or on a subset, or with larger batches."
        if loading > 0.5:
            message += f", {percent(loading)} of it in its loader"
            advice = "Speed up the validation loader or cache its batches, or validate less often."
        yield Finding(
            kind="validation-heavy",
            phase=phases.VALIDATION,
            rank=rank,
            cost_s=cost,
            severity=level,
            message=message + ".",
            advice=advice,
            prediction=gain.priced(
                run, "Validating half as much", Change(faster={phases.VALIDATION: 2})
            ),
        )


def _part(run: Run, phase: str) -> float:
    return sum(
        seconds
        for path, seconds in run.loop_own_times.items()
        if phases.booked_phase(path) == phases.VALIDATION and phase in path
    )
