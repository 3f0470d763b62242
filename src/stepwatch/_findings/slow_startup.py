"""More than a minute passes before the first step."""

from __future__ import annotations

from collections.abc import Iterator

from stepwatch._analysis import lines
from stepwatch._analysis.run import Run
from stepwatch._findings.finding import MODERATE, Finding, at, where
from stepwatch._runfile import phases
from stepwatch._units import duration, percent

_LONGEST_USUAL_S = 60.0


def find(run: Run) -> Iterator[Finding]:
    cost, process = run.time_s.get(phases.STARTUP, 0.0), run.first
    if process and cost > _LONGEST_USUAL_S and cost >= MODERATE * (run.loop_s or 0.0):
        samples = lines.Samples.of(process.file, process.timeline, process.track)
        starting = process.timeline.booked_to(phases.STARTUP)[
            process.timeline.node[samples.position]
        ]
        line = lines.culprit([samples.where(starting)])
        yield Finding(
            kind="slow-startup",
            phase=phases.STARTUP,
            cost_s=cost,
            severity="moderate",
            where=where(line),
            message=f"Slow start-up: {duration(cost)} before the first step, "
            f"{percent(cost / (run.wall_s or cost))} of the run{at(line)}.",
            advice="Cache what is prepared there, or load it as it is needed.",
        )
