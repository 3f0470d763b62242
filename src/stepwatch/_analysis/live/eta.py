"""The time that is left: steps at their present pace, and each recurring event still to come."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass

import numpy as np

from stepwatch._analysis.live.pace import STALL, Occurrences, Pace, pace_of
from stepwatch._analysis.live.position import Position
from stepwatch._analysis.loop.rules import INFERRED
from stepwatch._analysis.table.epochs import Epochs
from stepwatch._analysis.table.thread_reader import DEVICE_PATIENCE_NS
from stepwatch._analysis.training import Training
from stepwatch._runfile import phases
from stepwatch._runfile.columns import Floats

_COLD = 3  # steps: an ETA that nobody asked for waits until the first ones are over
_SHORTEST_PACE = 8  # steps, before a new pace is believed
_LEAST_CHANGE = 0.08
_CERTAIN = 6.0  # standard errors: neighbouring steps are correlated, so this is strict
_DRIFT = 0.04  # how far a machine's pace wanders with no visible cause
_EXTRAPOLATED = 0.25  # how far off a number of steps may be that no bound gives
_RECENT_EPOCHS = 64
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


def present_pace(seconds: Floats) -> Floats:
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


def forecast(events: Occurrences, done_before: int, now: int, first: int, last: int) -> Forecast:
    """The events after the steps `first` to `last`. Steps are numbered within this process."""
    at, seconds = events.step, events.seconds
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


def estimate(training: Training, position: Position) -> Eta | None:
    if not position.done:
        return _from_epochs(training, position.epochs) if position.epochs else None
    if position.left is None or (position.reason.source == INFERRED and position.done < _COLD):
        return None
    training = _as_far_as_the_device(training)
    pace, done = pace_of(training), int(training.table.steps.count.sum())
    left = position.left + position.done - done
    # Until a second rollout, nothing tells how often they come.
    if not len(pace.base_s) or len(pace.events.get(phases.ROLLOUT, "..")) < 2:
        return None
    recent, done_before = present_pace(pace.base_s), training.process.plan.first_step
    recurring = [events for kind, events in pace.events.items() if _recurs(kind, pace)]

    def cost(first: int, last: int) -> Forecast:
        steps = max(0, last - first + 1)
        parts = [forecast(events, done_before, done, first, last) for events in recurring if steps]
        seconds = steps * float(recent.mean()) + sum(part.seconds for part in parts)
        variance = (steps * _error_of_mean(recent)) ** 2 + sum(part.variance for part in parts)
        return Forecast(seconds, variance)

    # The last step's cycle is open, and the next step may be under way. If they overrun, the
    # time that the later ones need stays.
    table = training.table
    idle_s = table.seconds_of(phases.COMPILE, phases.PAUSED, phases.UNRECORDED)[-1]
    elapsed = (training.process.file.until - int(table.steps.start[-1])) / 1e9 - float(idle_s)
    whole = cost(done - int(table.steps.count[-1]) + 1, done + left)
    seconds = max(whole.seconds - elapsed, cost(done + 2, done + left).seconds)
    drift = _DRIFT if position.is_exact else _EXTRAPOLATED
    margin = math.sqrt(4 * whole.variance + (drift * seconds) ** 2)
    has_seen_all = table.epoch_edges.opens.sum() > 1 or phases.VALIDATION in pace.events
    unseen = 0.0 if has_seen_all else _UNSEEN * seconds
    return Eta(seconds, max(0.0, seconds - margin), seconds + margin + unseen)


def _as_far_as_the_device(training: Training) -> Training:
    """Steps that the host has only queued are still to come, and say nothing of the pace."""
    table, known = training.table, training.process.thread.device_known_until
    rows = int(np.searchsorted(table.steps.host_start, known or 0, "right"))
    if not 0 < rows < len(table):
        return training
    # A device that has long had nothing to report is keeping up.
    if training.process.file.until - table.steps.end[rows - 1] > DEVICE_PATIENCE_NS:
        return training
    return dataclasses.replace(training, table=table.rows(0, rows))


def _recurs(kind: str, pace: Pace) -> bool:
    """A lone stall or save isn't expected again, unless the save ended an epoch or a validation."""
    events, validations = pace.events[kind], pace.events.get(phases.VALIDATION)
    if len(events) > 1 or kind not in (STALL, phases.CHECKPOINT):
        return True
    with_validation = validations is not None and events.step[0] in validations.step
    return kind == phases.CHECKPOINT and bool(events.ends_epoch[0] or with_validation)


def _from_epochs(training: Training, planned: int) -> Eta | None:
    """For a job that marks its epochs, and no steps."""
    epochs = Epochs(training.table, [])[-_RECENT_EPOCHS:]
    seconds = np.array([(one.end - one.start) / 1e9 for one in epochs if one.end is not None])
    if not len(seconds) or (latest := epochs[-1]).number > planned:
        return None
    recent = present_pace(seconds[1:] if len(seconds) > 1 else seconds)
    each, later = float(recent.mean()), planned - latest.number
    so_far = (training.process.file.until - latest.start) / 1e9
    left = later * each + (0.0 if latest.end else max(0.0, each - so_far))
    margin = math.hypot(2 * _error_of_mean(recent) * (later + 1), _DRIFT * left)
    return Eta(left, max(0.0, left - margin), left + margin)


def _error_of_mean(seconds: Floats) -> float:
    """From the means of blocks, since neighbouring steps are alike."""
    if len(seconds) < 4:
        return float(seconds.mean()) / 4
    blocks = np.array([block.mean() for block in np.array_split(seconds, min(8, len(seconds)))])
    return float(blocks.std(ddof=1)) / math.sqrt(len(blocks))
