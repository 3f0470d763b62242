"""Compiling takes much of the loop."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from stepwatch._analysis import blame, extras
from stepwatch._analysis.run import Run
from stepwatch._findings import gain
from stepwatch._findings.finding import Finding, at, severity, share_of_loop, where
from stepwatch._runfile import phases


def find(run: Run) -> Iterator[Finding]:
    # Also what is booked to validation: validating less often would not save it.
    cost = sum(
        seconds
        for path, seconds in run.loop_own_times.items()
        if phases.COMPILE in path and phases.PAUSED not in path
    )
    if level := severity(run, cost):
        message = f"Compile-heavy ({level}): compiling takes {share_of_loop(run, cost)}."
        advice = "Keep the compiler's cache between runs."
        cycles, timeline = run.cycles, run.cycles.process.timeline
        # The second step often compiles too, for the state that the first one made.
        again = cycles.seconds_in(timeline.booked_to(phases.COMPILE))[2:]
        rows, line = np.flatnonzero(again) + 2, None
        if again.sum() > cost / 5:
            line = blame.line_in_cycles(run, phases.COMPILE, rows)
            first, last = cycles.step[rows[[0, -1]]].tolist()
            when = (
                f"{len(rows):,} steps from {first:,} to {last:,}"
                if last > first
                else f"step {first:,}"
            )
            names = [one["name"] for one in extras.compiles(cycles.process, cycles.start[2])]
            message += (
                f" It recompiled {''.join(name + ' ' for name in names[:1])}in {when}{at(line)}."
            )
            advice = "Keep shapes fixed by padding, and pass changing numbers as tensors."
        yield Finding(
            kind="compile-heavy",
            phase=phases.COMPILE,
            cost_s=cost,
            severity=level,
            where=where(line),
            message=message,
            advice=advice,
            prediction=gain.without(run, "With no recompile", phases.COMPILE, float(again.sum()))
            if again.sum() > cost / 5
            else None,
        )
