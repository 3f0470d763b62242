"""What a fix would gain: a finding's prediction, and its words."""

from __future__ import annotations

from dataclasses import dataclass

from stepwatch._analysis.job import Job
from stepwatch._analysis.whatif.prediction import Change, Prediction
from stepwatch._findings.thresholds import NEGLIGIBLE_GAIN
from stepwatch._runfile import phases
from stepwatch._units import duration


@dataclass(frozen=True)
class Gain(Prediction):
    change: str = ""
    message: str = ""


def in_words(predicted: Prediction) -> str:
    speedup, saved = predicted.speedup, predicted.loop_s - predicted.predicted_loop_s
    if 1 / NEGLIGIBLE_GAIN < speedup < NEGLIGIBLE_GAIN:
        return "no gain"
    if speedup < 1:
        about = "at least" if predicted.bound else "about"
        return f"{about} {_times(1 / speedup)} slower, {duration(-saved)} lost"
    about = "at most" if predicted.bound else "about"
    return f"{about} {_times(speedup)} faster, {duration(saved)} saved"


def _times(factor: float) -> str:
    return f"{factor:.{2 if factor < 1.15 else 1 if factor < 10 else 0}f} times"


def labelled(label: str, prediction: Prediction) -> Gain:
    return Gain(**vars(prediction), change=label, message=f"{label}: {in_words(prediction)}.")


def replayed(job: Job, label: str, change: Change) -> Gain:
    """Returns the gain of a change, by a replay of the loop with it."""
    return labelled(label, job.replay.predict(change))


def at_most(job: Job, label: str, saved_s: float, why: str) -> Gain:
    """Returns a gain of up to `saved_s`. `why` says what keeps it from being a prediction."""
    loop_s = job.loop_s or saved_s
    least = max(0.0, loop_s - saved_s)
    return labelled(label, Prediction.of(loop_s, least, least, loop_s, why))


UNKNOWN = "The gain can't be predicted."


def between(job: Job, label: str, least_s: float, most_s: float) -> Gain:
    """Returns the gain of a change that saves somewhere between two numbers of seconds."""
    return of_seconds(job.loop_s or most_s, label, least_s, most_s)


def of_seconds(loop_s: float, label: str, least_s: float, most_s: float) -> Gain:
    """As `between`, for any stretch of `loop_s` seconds."""
    shortest, longest = (max(loop_s - saved, loop_s / 100) for saved in (most_s, least_s))
    found = Prediction.of(loop_s, (shortest * longest) ** 0.5, shortest, longest)
    low, high = (_times(loop_s / seconds) for seconds in (longest, shortest))
    words = f"{low.removesuffix(' times')} to {high} faster" if least_s else f"up to {high} faster"
    return Gain(**vars(found), change=label, message=f"{label}: {words}.")


def factor_for(job: Job, phase: str, seconds: float) -> float:
    """Returns how much faster a phase is once some seconds are taken out of it."""
    table = job.training.table
    spent = sum(s for path, s in table.loop_own_times.items() if phase in (path or [phases.OTHER]))
    if phase == phases.DATA:
        spent = float(table.seconds(table.tree.waiting()).sum())
    return spent / max(spent - seconds, spent * 1e-6) if spent else 1.0


def saving(job: Job, label: str, phase: str, seconds: float) -> Gain:
    """Returns the gain of a change that takes so many seconds out of a phase."""
    if phase == phases.DATA and (job.replay.workers or job.replay.making is None):
        return at_most(job, label, seconds, "a wait is only a part of the loader's work")
    return replayed(job, label, Change(faster={phase: factor_for(job, phase, seconds)}))
