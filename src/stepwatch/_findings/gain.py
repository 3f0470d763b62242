"""What a fix would gain: a finding's prediction, and its words."""

from __future__ import annotations

from typing import Any

from stepwatch._analysis.run import Run
from stepwatch._analysis.whatif import loader
from stepwatch._analysis.whatif.prediction import Change, Prediction
from stepwatch._runfile import phases
from stepwatch._units import duration

NEGLIGIBLE = 1.02


def gain(predicted: dict[str, Any]) -> str:
    speedup, saved = predicted["speedup"], predicted["loop_s"] - predicted["predicted_loop_s"]
    if 1 / NEGLIGIBLE < speedup < NEGLIGIBLE:
        return "no gain"
    if speedup < 1:
        about = "at least" if predicted["bound"] else "about"
        return f"{about} {_times(1 / speedup)} slower, {duration(-saved)} lost"
    about = "at most" if predicted["bound"] else "about"
    return f"{about} {_times(speedup)} faster, {duration(saved)} saved"


def _times(factor: float) -> str:
    return f"{factor:.{2 if factor < 1.15 else 1 if factor < 10 else 0}f} times"


def labelled(label: str, prediction: Prediction) -> dict[str, Any]:
    predicted = prediction.to_dict()
    return {"change": label, **predicted, "message": f"{label}: {gain(predicted)}."}


def priced(run: Run, label: str, change: Change) -> dict[str, Any]:
    """A finding's `prediction`."""
    return labelled(label, run.replay.predict(change))


def bounded(label: str, loop_s: float, saved_s: float, why: str) -> dict[str, Any]:
    least = max(0.0, loop_s - saved_s)
    return labelled(label, Prediction(loop_s, least, least, loop_s, why))


def factor_for(run: Run, phase: str, seconds: float) -> float:
    """How much faster a phase is once some seconds are taken out of it."""
    process = run.cycles.process
    spent = sum(
        s for path, s in process.loop_own_times.items() if phase in (path or [phases.OTHER])
    )
    if phase == phases.DATA:
        spent = float(run.cycles.seconds_in(loader.waiting_nodes(process)).sum())
    return spent / max(spent - seconds, spent * 1e-6) if spent else 1.0


def without(run: Run, label: str, phase: str, seconds: float) -> dict[str, Any]:
    if phase == phases.DATA and (run.replay.workers or run.replay.making is None):
        loop_s = run.cycles.process.loop_s or seconds
        return bounded(label, loop_s, seconds, "a wait is only a part of the loader's work")
    return priced(run, label, Change(faster={phase: factor_for(run, phase, seconds)}))
