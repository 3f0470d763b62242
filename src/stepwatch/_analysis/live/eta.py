"""The time that is left: steps at their present pace, and each recurring event still to come."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from stepwatch._analysis.booking.process import Seconds
from stepwatch._analysis.booking.warmup import warmup_steps
from stepwatch._analysis.live.history import RECENT_STEPS, Events, History
from stepwatch._runfile import phases

_SHORTEST_PACE = 8  # steps, before a new pace is believed
_LEAST_CHANGE = 0.08
_CERTAIN = 6.0  # standard errors: neighbouring steps are correlated, so this is strict
_DRIFT = 0.04  # how far a machine's pace wanders with no visible cause
_UNSEEN = 0.3  # what validation and checkpoints may add, before an epoch has shown them


@dataclass(frozen=True)
class Eta:
    seconds: float
    low: float
    high: float


@dataclass(frozen=True)
class Forecast:
    """An event's seconds in a range of steps, with their variance."""

    seconds: float = 0.0
    variance: float = 0.0


def steady(history: History, seconds: Seconds) -> Seconds:
    """Those of the recent steps that come after warm-up."""
    return seconds[warmup_steps(seconds) :] if len(history.base_s) < RECENT_STEPS else seconds


def present_pace(seconds: Seconds) -> Seconds:
    """The steps since the pace last changed for good."""
    while (count := len(seconds)) >= 2 * _SHORTEST_PACE:
        before = np.arange(_SHORTEST_PACE // 2, count - _SHORTEST_PACE + 1)
        sums = np.cumsum(seconds)
        early, late = sums[before - 1] / before, (sums[-1] - sums[before - 1]) / (count - before)
        # From neighbours, so that the change itself isn't taken for noise.
        noise = math.sqrt(float(np.mean(np.diff(seconds) ** 2)) / 2) + 1e-12
        score = np.abs(late - early) / noise / np.sqrt(1 / before + 1 / (count - before))
        best = int(score.argmax())
        if score[best] < _CERTAIN or abs(late[best] - early[best]) < _LEAST_CHANGE * early[best]:
            break
        seconds = seconds[before[best] :]
    return seconds


def forecast(events: Events, done_before: int, now: int, first: int, last: int) -> Forecast:
    """The events after the steps `first` to `last`. Steps are numbered within this process."""
    at, seconds = (np.array(column) for column in zip(*events, strict=True))
    warm = seconds[1:][-8:] if len(seconds) > 1 else seconds  # the first is often a cold one
    each, spread = float(warm.mean()), float(warm.std(ddof=1)) if len(warm) > 2 else warm.mean() / 5
    gaps = np.diff(at)[-16:] if len(at) > 1 else at + done_before
    period = float(np.median(gaps))
    if gaps.std() <= 0.1 * period and now - at[-1] <= 1.5 * period + 1:
        due = max(1, math.ceil((first - at[-1]) / period - 1e-9))
        count = max(0, math.floor((last - at[-1]) / period + 1e-9) - due + 1)
        return Forecast(count * each, (count * spread) ** 2 / len(warm) + count * spread**2)
    # No rhythm, as with saving on each new best: go by how often it has come lately.
    since = max(int(at[0]) - period if len(at) > 1 else 0, now // 2 if len(at) < 64 else 0)
    lately, ahead = seconds[at > since], (last - first + 1) / max(1, now - since)
    squares = float((lately**2).sum()) or float(seconds[-1]) ** 2
    return Forecast(float(lately.sum()) * ahead, squares * ahead * (1 + ahead))


def estimate(history: History, now: int, done_before: int, left: int) -> Eta | None:
    """`left` steps remain, and `done_before` were done before this process started."""
    if not len(history.base_s):
        return None
    recent = present_pace(steady(history, history.base_s))
    pace, done = float(recent.mean()), history.steps

    def cost(first: int, last: int) -> Forecast:
        parts = [
            forecast(events, done_before if len(events) == 1 else 0, done, first, last)
            for kind, events in history.events.items()
            if first <= last and (kind != "stall" or len(events) > 1)
        ]
        steps = max(0, last - first + 1)
        seconds = steps * pace + sum(part.seconds for part in parts)
        variance = (steps * _error_of_mean(recent)) ** 2 + sum(part.variance for part in parts)
        return Forecast(seconds, variance)

    # The last step's cycle is open, and the next step may be under way. If they overrun, the
    # time that the later ones need stays.
    elapsed = (now - history.last_start) / 1e9 - history.idle_since
    whole, later = cost(done - history.last_rows + 1, done + left), cost(done + 2, done + left)
    seconds = max(whole.seconds - elapsed, later.seconds)
    margin = math.sqrt(4 * whole.variance + (_DRIFT * seconds) ** 2)
    has_seen_all = history.epochs.count or phases.VALIDATION in history.events
    unseen = 0.0 if has_seen_all else _UNSEEN * seconds
    return Eta(seconds, max(0.0, seconds - margin), seconds + margin + unseen)


def from_epochs(history: History, now: int, epochs: int) -> Eta | None:
    """For a job that marks its epochs, and no steps."""
    closed, latest = history.epochs.closed, history.epochs.latest
    if not closed or latest is None or latest.number > epochs:
        return None
    seconds = np.array([((one.ended or 0) - one.began) / 1e9 for one in closed])
    recent = present_pace(seconds[1:] if len(seconds) > 1 else seconds)
    each, later = float(recent.mean()), epochs - latest.number
    left = later * each + (0.0 if latest.ended else max(0.0, each - (now - latest.began) / 1e9))
    margin = math.hypot(2 * _error_of_mean(recent) * (later + 1), _DRIFT * left)
    return Eta(left, max(0.0, left - margin), left + margin)


def _error_of_mean(seconds: Seconds) -> float:
    """From the means of blocks, since neighbouring steps are alike."""
    if len(seconds) < 4:
        return float(seconds.mean()) / 4
    blocks = np.array([block.mean() for block in np.array_split(seconds, min(8, len(seconds)))])
    return float(blocks.std(ddof=1)) / math.sqrt(len(blocks))
