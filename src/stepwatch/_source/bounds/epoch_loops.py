"""Which of the loops around a step counts the epochs."""

from __future__ import annotations

import ast
import math

from stepwatch._source.bounds.plans import Level
from stepwatch._source.statements import callee_of, names_in


def epoch_level(levels: list[Level]) -> Level | None:
    """Returns the counting loop nearest around the innermost pass over data."""
    around = levels[: -2 if _accumulates(levels) else -1]
    found = next((one for one in reversed(around) if _counts(one)), None)
    # Under another loop only a loader makes epochs: a rollout too is passed over several times.
    has_loader = found and levels[-1].iterations and not levels[-1].items.numbers
    return found if has_loader or found in levels[:1] else None


def numbering(level: Level) -> tuple[int, int | None]:
    """Returns the 1-based number of a loop's first iteration, and that of its last if known."""
    numbers, first = level.items.numbers, 1
    if numbers and numbers.step == 1:
        first = numbers.start + (not _counts_from_one(level.loop.node))
    return first, first + level.iterations - 1 if level.iterations else None


def _counts(level: Level) -> bool:
    return bool(level.items.numbers or (level.items.count == math.inf and level.counter))


def _counts_from_one(loop: ast.For | ast.While) -> bool:
    """Whether its header has `range(1, n)` or `range(first, n + 1)`."""
    for node in ast.walk(getattr(loop, "iter", loop)):
        match node:
            case ast.Call(
                args=[ast.Constant(1), _] | [_, ast.BinOp(_, ast.Add(), ast.Constant(1))]
            ):
                return True
    return False


def _accumulates(levels: list[Level]) -> bool:
    """Whether the innermost loop is a plain range whose optimizer steps only after it."""
    if len(levels) < 2 or not (numbers := levels[-1].items.numbers) or numbers.step != 1:
        return False
    calls = [[call for one in level.loop.body for call in one.calls] for level in levels[-2:]]
    outer, inner = ("step" in map(callee_of, each) for each in calls)
    return outer and not inner


def walks_data(level: Level) -> bool:
    """Returns whether a loop takes batches from a collection, or counts through slices of one."""
    if not (numbers := level.items.numbers):
        return level.iterations > 1
    nodes = (node for one in level.loop.body for node in ast.walk(one.node))
    slices = (names_in(node) for node in nodes if isinstance(node, ast.Slice))
    return abs(numbers.step) > 1 or any(names & level.loop.targets for names in slices)
