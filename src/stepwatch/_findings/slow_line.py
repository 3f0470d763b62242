"""The script's own code, outside the model and the loader, takes much of the loop."""

from __future__ import annotations

from collections.abc import Iterator

from stepwatch._analysis.run import Run
from stepwatch._findings.finding import Finding, severity, share_of_loop
from stepwatch._runfile import phases


def find(run: Run) -> Iterator[Finding]:
    # Where the model's work isn't marked, it is somewhere in these very phases.
    if not any(phase in run.loop_time_s for phase in phases.MODEL_WORK):
        return
    for phase, cost in run.loop_time_s.items():
        unclaimed = phase == phases.OTHER
        is_suspect = unclaimed or phase == phases.TRANSFER or phase not in phases.BUILT_IN
        if is_suspect and severity(run, cost) == "severe":
            what = "code between the timed phases" if unclaimed else f'the phase "{phase}"'
            advice = "Mark its parts with `stepwatch.phase` to see which one it is."
            if unclaimed and phases.DATA not in run.loop_time_s:
                advice = "No loader was seen. If this makes batches, wrap it in `stepwatch.steps`."
            elif phase == phases.TRANSFER:
                advice = "Copy from pinned memory with non_blocking=True."
            yield Finding(
                kind="slow-line",
                phase=phase,
                cost_s=cost,
                severity="severe",
                message=f"Slow code (severe): {what} takes {share_of_loop(run, cost)}.",
                advice=advice,
            )
