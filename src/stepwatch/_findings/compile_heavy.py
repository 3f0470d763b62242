"""Compiling takes long beside the loop that it serves."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from stepwatch._analysis.run import Run
from stepwatch._findings.finding import Finding, severity, share_of_loop
from stepwatch._runfile import phases
from stepwatch._runfile.phases import Path
from stepwatch._units import duration


def find(run: Run) -> Iterator[Finding]:
    # A step that is compiled before it first runs is compiled just outside the loop.
    cost, in_loop = _compiling(run.own_times), _compiling(run.loop_own_times)
    if level := severity(run, cost):
        amount = share_of_loop(run, cost)
        if in_loop < 0.99 * cost:
            amount = f"{duration(cost)}, for a loop of {duration(run.loop_s or 0.0)}"
        yield Finding(
            kind="compile-heavy",
            phase=phases.COMPILE,
            cost_s=cost,
            severity=level,
            message=f"Compile-heavy ({level}): compiling takes {amount}.",
            advice="Keep the compiler's cache between runs and shapes fixed; a run this short "
            "may be faster uncompiled.",
        )


def _compiling(own_times: Mapping[Path, float]) -> float:
    return sum(
        seconds
        for path, seconds in own_times.items()
        if phases.COMPILE in path and phases.PAUSED not in path
    )
