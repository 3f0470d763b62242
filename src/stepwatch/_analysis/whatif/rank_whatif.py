"""Predictions for a job of several ranks, whose pace is that of the slowest."""

from __future__ import annotations

import dataclasses

from stepwatch._analysis.run import Run
from stepwatch._analysis.whatif.prediction import NOISE, Change, Prediction


def without_straggler(run: Run) -> Prediction:
    loop_s, straggler = run.loop_s or 0.0, run.straggler
    seconds = max(0.0, loop_s - (straggler.cost_s if straggler else 0.0))
    reach = NOISE * seconds + (straggler.error_s if straggler else 0.0)
    return Prediction(loop_s, seconds, max(0.0, seconds - reach), seconds + reach)


def predict(run: Run, change: Change, fixes_straggler: bool) -> Prediction:
    straggler, waits = run.straggler, run.waits
    if fixes_straggler and change == Change():
        return without_straggler(run)
    if straggler is None or waits is None or straggler.cost_s < NOISE * (run.loop_s or 0.0):
        return run.replay.predict(change)
    if not fixes_straggler:
        predicted = run.of_rank(straggler.ranks[0]).replay.predict(change)
        why = predicted.bound or "another rank may become the slowest"
        return dataclasses.replace(predicted, low=predicted.seconds, bound=why)
    # A peer's own run, with the wait for the straggler taken out of it.
    peer = run.of_rank(next(rank for rank in waits.ranks if rank not in straggler.ranks))
    phase = max(waits.phases, key=lambda name: peer.loop_time_s.get(name, 0.0))
    spent = peer.loop_time_s.get(phase, 0.0)
    factor = spent / max(spent - straggler.cost_s, 1e-9) if spent else 1.0
    faster = {**change.faster, phase: change.faster.get(phase, 1.0) * factor}
    return peer.replay.predict(dataclasses.replace(change, faster=faster))
