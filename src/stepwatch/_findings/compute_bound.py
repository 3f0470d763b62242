"""The healthy verdict, for a run in which no other rule found anything."""

from __future__ import annotations

from collections.abc import Iterator

from stepwatch._analysis.run import Run
from stepwatch._analysis.whatif.prediction import Change
from stepwatch._findings import gain
from stepwatch._findings.finding import MODERATE, SEVERE, Finding, active_loop_s, share_of_loop
from stepwatch._runfile import phases
from stepwatch._units import percent

_NOT_THE_MODEL = set(phases.BUILT_IN) - set(phases.MODEL_WORK)


def find(run: Run) -> Iterator[Finding]:
    spent = run.loop_time_s
    work: dict[str, float] = {}
    for path, seconds in run.loop_own_times.items():
        # With the phases that the user has marked inside the model's.
        inner = [name for name in path if name in phases.MODEL_WORK]
        if inner and phases.booked_phase(path) not in _NOT_THE_MODEL:
            work[inner[-1]] = work.get(inner[-1], 0.0) + seconds
    prediction = None
    what, advice = "the model's work", "To go faster, speed up the model itself."
    if not work:
        work = {n: s for n, s in spent.items() if n == phases.OTHER or n not in phases.BUILT_IN}
        what = "the step's body"
        advice = "Mark forward, backward and optimizer with `stepwatch.phase` to split it."
    elif run.training_workers:
        prediction = gain.priced(run, "A model twice as fast", Change(faster={phases.COMPUTE: 2}))
        saved = prediction["loop_s"] - prediction["predicted_loop_s"]
        if saved < sum(work.values()) / 4:
            how_much = "nothing" if prediction["speedup"] < gain.NEGLIGIBLE else "little"
            advice = f"A faster model would gain {how_much}: the loader is next in line."
    waiting = "data wait was not measured"
    if phases.DATA in spent:
        share = spent[phases.DATA] / active_loop_s(run)
        waiting = f"data wait {percent(share)}"
        if share >= MODERATE:
            waiting += ", much of it in warm-up"
    if (syncing := spent.get(phases.SYNC, 0.0) / active_loop_s(run)) >= MODERATE:
        waiting += f", communication and waits between ranks {percent(syncing)}"
        if syncing >= SEVERE:
            advice = "Communicate less: accumulate gradients under no_sync, or use larger batches."
    yield Finding(
        kind="compute-bound",
        phase=max(work, key=lambda name: work[name], default=None),
        cost_s=0.0,
        message=f"Compute-bound: {what} takes {share_of_loop(run, sum(work.values()))}; {waiting}.",
        advice=advice,
        prediction=prediction,
    )
