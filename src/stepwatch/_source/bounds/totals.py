"""A stage's total of steps: counted from its plan while the job keeps to it, else extrapolated."""

from __future__ import annotations

import contextlib
import math
from dataclasses import dataclass, replace

from stepwatch._passive.storage import Unreadable
from stepwatch._source.bounds import epoch_loops
from stepwatch._source.bounds.limits import Limit
from stepwatch._source.bounds.nests import Nest
from stepwatch._source.bounds.plans import Level, LoopPlan
from stepwatch._source.bounds.values import Variables

_FEWEST_EPISODES = 3  # of one length, before the others are expected to have it too
_ALIKE = 0.05  # how far the mean may move from the first iteration's


@dataclass(frozen=True)
class Total:
    total: int | None
    why: str
    exact: bool = False
    at_most: bool = False  # the script may stop early
    is_last_stage: bool = True
    epoch: int | None = None
    epochs: int | None = None


class Stage:
    """The steps under one outermost loop. `frames` has the variables of each loop's function."""

    def __init__(self, nest: Nest, frames: list[Variables]) -> None:
        self.nest = nest
        plan = LoopPlan(nest, frames)
        self._levels = plan.levels
        self._skipped = plan.skipped()  # planned steps that were not taken
        self._counted = plan.levels[0].steps if plan.levels else None
        self._epochs = epoch_loops.epoch_level(plan.levels)
        self._limits = {limit: StepsPerIteration(limit.value) for limit in plan.paced}
        self._measure(plan.levels)

    def observe(self, nest: Nest, frames: list[Variables], done: int) -> Total:
        """Returns the total as of the stage's step number `done`, which may come by another way."""
        shared = nest.shared_loops(self.nest)
        if shared < max(len(nest.loops), len(self._levels)):
            self._counted = None
            if len(self._gauge) > shared:
                self._measure(self._levels[:shared])
        indices = [one.index(frames[at]) for at, one in enumerate(self._levels[:shared])]
        known = [index for index in indices[: len(self._gauge)] if index is not None]
        if self._gauge and len(known) == len(self._gauge):
            self._pace.observe(_position(self._gauge, known), done)
        for limit, pace in self._limits.items():
            if limit.level < shared:
                with contextlib.suppress(Unreadable):
                    pace.observe(frames[limit.level].integer(limit.threshold.variable), done)
        if self._counted is not None:
            indices = self._check_plan(indices, done)
        total = self._total(done)
        if (level := self._epochs) is None:
            return total
        index = dict(zip(self._levels, indices, strict=False)).get(level)
        first, last = epoch_loops.numbering(level)
        return replace(total, epoch=None if index is None else first + index, epochs=last)

    def epoch_length(self) -> int | None:
        """Returns the steps of each epoch, where the source alone shows passes over the data."""
        is_planned = self._counted is not None and not self._skipped
        if is_planned and self._epochs and epoch_loops.walks_data(self._levels[-1]):
            return self._epochs.steps_each
        return None

    def _measure(self, levels: list[Level]) -> None:
        self._gauge = _measurable(levels)
        self._pace = StepsPerIteration(
            _position(self._gauge, [one.first_index for one in self._gauge])
        )

    def _check_plan(self, indices: list[int | None], done: int) -> list[int | None]:
        """Drops the plan if the job has left it. Otherwise fills in the indices that it gives."""
        levels, offset = self._levels, done - 1 + self._skipped
        if any(one.may_end_early for one in levels[1:]):  # as when a fold has stopped early
            pairs = zip(indices, levels, strict=True)
            offset = max(offset, sum((index or 0) * (one.steps_each or 0) for index, one in pairs))
            self._skipped = offset + 1 - done
        is_on_plan, planned = offset < (self._counted or 0), list(indices)
        for at, level in enumerate(levels):
            if not level.steps_each:
                break
            planned[at], offset = divmod(offset, level.steps_each)
            is_on_plan &= indices[at] in (None, planned[at])
        if not is_on_plan:
            self._counted = None
        return planned if is_on_plan else indices

    def _total(self, done: int) -> Total:
        by_loops = self._by_loops()
        by_limits = [self._by_limit(limit, pace) for limit, pace in self._limits.items()]
        if self._counted is None and self._levels and (cap := self._levels[0].cap):
            by_limits.append(Total(cap, _say_capped(self._levels[0], cap), exact=True))
        known = [one for one in (by_loops, *by_limits) if one.total]
        if not known:
            return by_limits[0] if by_limits else by_loops
        least = min(known, key=lambda one: one.total or 0)
        if done > (least.total or 0):
            return Total(None, "The job has run past the bounds of its loops.")
        is_pending = not all(one.total for one in by_limits)
        is_pending |= not by_loops.total and self._levels[0].length != math.inf
        # What ends a loop whose steps were measured is part of the measurement.
        planned = self._levels if least is by_loops and self._counted else self._levels[:1]
        least = replace(
            least, at_most=is_pending or any(one.may_end_early or one.may_skip for one in planned)
        )
        if later := self.nest.later_stage:
            why = f"{least.why[:-1]}, and the training at {later} is not counted."
            return replace(least, why=why, is_last_stage=False)
        return least

    def _by_loops(self) -> Total:
        levels, pace = self._levels, self._pace
        if self._counted is not None:
            exact = not any(one.loop.affects_bound for one in levels)
            return Total(self._counted - self._skipped, _say_counted(levels), exact)
        if not self._gauge:
            return Total(None, self._say_unknown())
        where, inner = self._gauge[-1].loop.where, levels[len(self._gauge) :]
        # Episodes tend to grow as the agent learns, so their mean so far says little.
        has_episodes = any(one.length == math.inf and one.may_end_early for one in inner)
        if has_episodes and not (pace.is_steady and pace.advances >= _FEWEST_EPISODES):
            return Total(None, f"The iterations of the loop at {where} have no fixed length.")
        iterations = math.prod(one.iterations for one in self._gauge)
        if (steps := pace.steps_in(iterations - pace.first)) is None:
            return Total(None, f"No iteration of the loop at {where} has ended yet.")
        why = f"The loop at {where} runs {iterations} times, at the mean number of steps so far."
        return Total(steps, why)

    def _by_limit(self, limit: Limit, pace: StepsPerIteration) -> Total:
        where = self._levels[limit.level].loop.where
        if not pace.stride:
            return Total(None, f"The counter of the loop at {where} has yet to move.")
        if (steps := pace.steps_in(limit.iterations(pace.stride) * abs(pace.stride))) is None:
            return Total(None, f"The bound of the loop at {where} can't be read.")
        return Total(steps, f"The loop at {where} ends on a counter, at its mean pace so far.")

    def _say_unknown(self) -> str:
        unread = (one.loop.where for one in self._levels if not one.iterations)
        if where := next(unread, self.nest.hidden):
            return f"The bound of the loop at {where} can't be read."
        if not self._levels:
            return "No loop is around the steps."
        return f"The steps don't follow the bounds of the loop at {self._levels[0].loop.where}."


def _say_counted(levels: list[Level]) -> str:
    places, steps = [one.loop.where for one in levels], levels[0].steps
    if steps != math.prod(one.iterations for one in levels):
        return _say_capped(levels[0], steps)
    if len(places) == 1:
        return f"The loop at {places[0]} runs {steps} steps."
    lengths = " times ".join(str(one.iterations) for one in levels)
    return f"The loops at {', '.join(places[:-1])} and {places[-1]} run {lengths} steps."


def _say_capped(level: Level, steps: int | None) -> str:
    return f"The loop at {level.loop.where} ends on a counter, after {steps} steps."


def _measurable(levels: list[Level]) -> list[Level]:
    """Returns the outer loops whose lengths and positions are known, down to an uneven one."""
    found: list[Level] = []
    for level in levels:
        if not (level.iterations and level.counter) or (
            found and (level.may_end_early or level.cap)
        ):
            break
        found.append(level)
        if level.loop.is_uneven or level.loop.affects_bound:
            break
    return found


def _position(levels: list[Level], indices: list[int]) -> int:
    """Returns the number of an iteration of the innermost of these loops, counted through all."""
    position = 0
    for level, index in zip(levels, indices, strict=True):
        position = position * level.iterations + index
    return position


class StepsPerIteration:
    """The mean steps for each unit by which a position has advanced."""

    def __init__(self, position: int) -> None:
        self.first = self._latest = position
        self.stride = 0  # of its first advance
        self.advances = 0
        self.is_steady = True
        self._mean = self._first_mean = 0.0
        self._seen_at = 1

    def observe(self, position: int, done: int) -> None:
        """Takes in the position at step number `done`."""
        advance = abs(position - self.first)
        if advance > abs(self._latest - self.first):
            self.stride = self.stride or position - self.first
            self._latest, self.advances = position, self.advances + 1
            # The iteration began at some step since the last look. A mean that says so stands.
            if not self._seen_at <= round(advance * self._mean, 6) < done:
                self._mean = (done - 1) / advance
            self._first_mean = self._first_mean or self._mean
            self.is_steady &= abs(self._mean - self._first_mean) <= _ALIKE * self._mean
        self._seen_at = done

    def steps_in(self, units: float) -> int | None:
        return math.ceil(round(self._mean * units, 6)) if self._mean and units < math.inf else None
