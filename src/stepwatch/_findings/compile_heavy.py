"""Compiling takes much of the loop."""

from __future__ import annotations

from collections.abc import Iterator

from stepwatch._analysis.run import Run
from stepwatch._findings.finding import Finding, severity, share_of_loop
from stepwatch._runfile import phases


def find(run: Run) -> Iterator[Finding]:
    # Also what is booked to validation: validating less often would not save it.
    cost = sum(
        seconds
        for path, seconds in run.loop_own_times.items()
        if phases.COMPILE in path and phases.PAUSED not in path
    )
    if level := severity(run, cost):
        yield Finding(
            kind="compile-heavy",
            phase=phases.COMPILE,
            cost_s=cost,
            severity=level,
            message=f"Compile-heavy ({level}): compiling takes {share_of_loop(run, cost)}.",
            advice="Keep shapes fixed, and the compiler's cache between runs.",
        )
