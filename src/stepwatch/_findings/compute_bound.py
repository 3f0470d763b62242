"""The healthy verdict, for a run in which no other rule found anything."""

from __future__ import annotations

from collections.abc import Iterator

from stepwatch._analysis.run import Run
from stepwatch._findings.finding import MODERATE, Finding, active_loop_s, share_of_loop
from stepwatch._runfile import phases
from stepwatch._units import percent


def find(run: Run) -> Iterator[Finding]:
    spent = run.loop_time_s
    work = {name: spent[name] for name in phases.MODEL_WORK if name in spent}
    what, advice = "the model's work", "To go faster, speed up the model itself."
    if not work:
        work = {n: s for n, s in spent.items() if n == phases.OTHER or n not in phases.BUILT_IN}
        what = "the step's body"
        advice = "Mark forward, backward and optimizer with `stepwatch.phase` to split it."
    waiting = "data wait was not measured"
    if phases.DATA in spent:
        share = spent[phases.DATA] / active_loop_s(run)
        waiting = f"data wait {percent(share)}"
        if share >= MODERATE:
            waiting += ", much of it in warm-up"
    yield Finding(
        kind="compute-bound",
        phase=max(work, key=lambda name: work[name], default=None),
        cost_s=0.0,
        message=f"Compute-bound: {what} takes {share_of_loop(run, sum(work.values()))}; {waiting}.",
        advice=advice,
    )
