"""What a fix would gain: a finding's prediction, and its words."""

from __future__ import annotations

from dataclasses import dataclass

from stepwatch._analysis.job import Job
from stepwatch._analysis.whatif.prediction import Change, Prediction
from stepwatch._findings.thresholds import NEGLIGIBLE_GAIN
from stepwatch._runfile import phases
from stepwatch._units import duration

_WIDE = 1.5  # a range whose ends differ by more is not given as one figure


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
    if predicted.bound:
        return f"at most {_times(_gains(predicted)[1])} faster"
    return f"about {_times(speedup)} faster, {duration(saved)} saved"


def _gains(predicted: Prediction) -> list[float]:
    """Returns the least speed-up in the range, and the most."""
    return [predicted.loop_s / max(end, 1e-9) for end in reversed(predicted.predicted_range_s)]


def _times(factor: float) -> str:
    return f"{factor:.{2 if factor < 1.15 else 1 if factor < 10 else 0}f} times"


def _range_in_words(predicted: Prediction) -> str:
    least, most = _gains(predicted)
    lower = f"{_times(least).removesuffix(' times')} to" if least > 1 else "up to"
    return f"{lower} {_times(most)} faster"


def labelled(label: str, prediction: Prediction) -> Gain:
    shortest, longest = prediction.predicted_range_s
    is_wide = longest > _WIDE * shortest and not prediction.bound
    is_a_gain = prediction.speedup >= NEGLIGIBLE_GAIN
    words = _range_in_words(prediction) if is_wide and is_a_gain else in_words(prediction)
    return Gain(**vars(prediction), change=label, message=f"{label}: {words}.")


def replayed(job: Job, label: str, change: Change) -> Gain:
    """Returns the gain of a change, by a replay of the loop with it."""
    return labelled(label, job.replay.predict(change))


def at_most(job: Job, label: str, saved_s: float, why: str) -> Gain:
    """Returns a gain of up to `saved_s`. `why` says what keeps it from being a prediction."""
    loop_s = job.loop_s or saved_s
    left, least = (max(0.0, loop_s - one) for one in (saved_s, _with_knock_on(job, saved_s)))
    return labelled(label, Prediction.of(loop_s, left, least, loop_s, why))


UNKNOWN = "The gain can't be predicted."


def between(job: Job, label: str, least_s: float, most_s: float) -> Gain:
    """Returns the gain of a change that saves somewhere between two numbers of seconds."""
    return of_seconds(job.loop_s or most_s, label, least_s, _with_knock_on(job, most_s))


def _with_knock_on(job: Job, saved_s: float) -> float:
    return saved_s + (job.replay.knock_on_s(job.loop_s - saved_s) if job.loop_s else 0.0)


def of_seconds(loop_s: float, label: str, least_s: float, most_s: float) -> Gain:
    """As `between`, for any stretch of `loop_s` seconds."""
    shortest, longest = (max(loop_s - saved, loop_s / 100) for saved in (most_s, least_s))
    found = Prediction.of(loop_s, (shortest * longest) ** 0.5, shortest, longest)
    return Gain(**vars(found), change=label, message=f"{label}: {_range_in_words(found)}.")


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
