"""The length of each loop around a step, and of all together, as read at the first step."""

from __future__ import annotations

import ast
import contextlib
import math
from dataclasses import dataclass, replace

from stepwatch._passive.storage import Unreadable
from stepwatch._source.bounds import iterables, limits, loop_exits, syntax
from stepwatch._source.bounds.iterables import Items, LoopCounter
from stepwatch._source.bounds.limits import Limit
from stepwatch._source.bounds.loop_exits import Exit
from stepwatch._source.bounds.nests import Loop, Nest
from stepwatch._source.bounds.values import Variables
from stepwatch._source.statements import callee_of, names_in, overlap, path_of


@dataclass(eq=False)
class Level:
    """One loop of the nest."""

    loop: Loop
    items: Items
    length: float | None = None  # iterations; infinite if nothing readable ends it
    counter: LoopCounter | None = None
    first_index: int = 0  # of the first iteration that took a step
    may_end_early: bool = False
    may_skip: bool = False  # a `continue` or an exception may leave steps out
    steps_each: int | None = None  # in an iteration
    steps: int | None = None  # in all iterations
    cap: int | None = None  # the steps that a counter in a loop inside allows

    @property
    def iterations(self) -> int:
        """Its length, or 0 if that is unknown or endless."""
        return 0 if self.length in (None, math.inf) else int(self.length or 0)

    def index(self, variables: Variables) -> int | None:
        """Returns the number of the present iteration, from 0, if a variable tells it."""
        try:
            return self.counter.index(variables) if self.counter else None
        except Unreadable:
            return None


class LoopPlan:
    """`frames` has the variables of each loop's function."""

    def __init__(self, nest: Nest, frames: list[Variables]) -> None:
        self.nest = nest
        pairs = list(zip(nest.loops, frames, strict=True))
        self.levels = [_level(loop, variables, loop is nest.loops[0]) for loop, variables in pairs]
        self.paced: list[Limit] = []  # they end the job, at a pace that must be measured
        self._exits = [
            list(loop_exits.exits_of(loop, nest, variables)) for loop, variables in pairs
        ]
        self._spanning: list[Limit] = []  # their counters run on through outer loops
        for at in reversed(range(len(pairs))):
            self._count(at, frames[at])

    def skipped(self, at: int = 0) -> int:
        """Returns the steps of the iterations that went by before the first step."""
        return sum(one.first_index * (one.steps_each or 0) for one in self.levels[at:])

    def _count(self, at: int, variables: Variables) -> None:
        level, inner = self.levels[at], self.levels[at + 1 : at + 2]
        if not level.loop.is_uneven:
            level.steps_each = inner[0].steps if inner else 1
        spanning = [one.threshold.variable for one in self._spanning if one.scope <= at]
        for way_out in self._exits[at]:
            if not way_out.tests:
                level.length = level.first_index + 1
            elif not any(_reads(way_out, counter) for counter in spanning):
                level.may_end_early |= not self._take(way_out, at, variables)
        is_open = not (level.iterations or spanning or any(p.level == at for p in self.paced))
        if is_open and (bar := limits.full_bar(at, self.nest, variables)):
            self._apply(bar)
        if at and not inner and level.may_end_early and level.items.numbers:
            level.length = math.inf  # an episode, whose range only keeps it from running forever
        level.may_skip = loop_exits.may_cut_short(level.loop, self.nest, variables)
        if level.loop.sets_bound or (level.loop.affects_bound and level.items.are_settings):
            level.length = None  # a sweep: the other iterations may have any length
        level.steps = level.iterations * (level.steps_each or 0) or None
        if level.cap:
            allowed = level.cap + self.skipped(at)
            if level.steps or level.length == math.inf:  # or else the passes may run out first
                level.steps = min(level.steps or allowed, allowed)

    def _take(self, way_out: Exit, at: int, variables: Variables) -> bool:
        """Returns whether it can be told when an exit is taken."""
        level = self.levels[at]
        if (threshold := limits.threshold_of(way_out, level.loop, self.nest, variables)) is None:
            return False
        if not math.isfinite(threshold.offset):
            return True
        try:
            counters = level.items.counters
            limit = limits.limit_of(way_out, threshold, at, self.nest, counters, variables)
        except Unreadable:
            return False
        # A `break` on `==` cuts one pass short, and the counter goes on, unless the others end too.
        ends_all = way_out.returns or all(
            any(_reads(other, threshold.variable) for other in outer)
            for outer in self._exits[limit.scope : at]
        )
        return (ends_all or threshold.relation is not ast.Eq) and self._apply(limit)

    def _apply(self, limit: Limit) -> bool:
        """Shortens the loops that a limit ends. Returns False if it can't be told by how much."""
        level, stride = self.levels[limit.level], limit.increment.amount or 0
        for inner in self.levels[limit.level + 1 : limit.increment.level + 1]:
            stride *= inner.iterations if level.steps_each else 0
        spans = limit.scope < limit.level
        if not stride or (spans and not level.steps_each):
            if limit.scope == 0:
                self.paced.append(limit)
                self._spanning.append(limit)
            return limit.scope == 0
        if (count := limit.iterations(stride)) == math.inf:
            return False
        if spans:
            self._spanning.append(limit)
            outer, allowed = self.levels[limit.scope], int(count) * (level.steps_each or 0)
            outer.cap = min(outer.cap or allowed, allowed)
            return True
        level.may_end_early |= level.length is None
        level.length = min(level.length or math.inf, level.first_index + count)
        if not (level.counter or level.loop.is_fetching) and limit.increment.level == limit.level:
            level.counter = LoopCounter(limit.threshold.variable, limit.value, stride)
        return True


def _reads(way_out: Exit, variable: ast.expr) -> bool:
    return any(names_in(variable) & names_in(test) for test, _ in way_out.tests)


def _level(loop: Loop, variables: Variables, is_outermost: bool) -> Level:
    items = _items(loop, variables, is_outermost)
    level = Level(loop, items, length=items.count or None, may_end_early=items.may_be_fewer)
    for counter in () if loop.is_fetching else items.counters:
        with contextlib.suppress(Unreadable):
            if counter.first is None:
                counter = replace(counter, first=variables.integer(counter.variable))
            index = counter.index(variables)
            if 0 <= index < (items.count or math.inf):
                level.counter, level.first_index = counter, index
                break
    return level


def _items(loop: Loop, variables: Variables, is_outermost: bool) -> Items:
    """Returns what a loop's header says of its items.

    The header was evaluated when the loop began, so it tells only if nothing in it has moved.
    """
    if not isinstance(loop.node, ast.For):
        return Items(math.inf)
    header = loop.node.iter
    # At its first step, `for step in range(step, n)` still reads as it did.
    resumes = is_outermost and isinstance(header, ast.Call) and callee_of(header) == "range"
    if overlap(syntax.inputs_of(header), loop.assigned | (set() if resumes else loop.targets)):
        return Items()
    items = iterables.items_of(header, loop.node.target, variables)
    kept = (one for one in items.counters if path_of(one.variable) not in loop.assigned)
    return replace(items, counters=tuple(kept))
