"""Runs of A and B in alternation, which cancels a machine's slow changes of pace."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import TypeVar

from stepwatch._analysis.comparisons.compared import Compared

_NARROW = 1.11  # the interval's upper end over its lower

T = TypeVar("T")


def alternate(run: Callable[[str, int], T]) -> Iterator[tuple[list[T], list[T]]]:
    """Calls `run(side, pair)`, and yields all runs of A and of B after each pair."""
    runs: dict[str, list[T]] = {"A": [], "B": []}
    for pair in itertools.count(1):
        for side in "AB" if pair % 2 else "BA":  # a steady drift cancels out
            runs[side].append(run(side, pair))
        yield list(runs["A"]), list(runs["B"])


def is_narrow(compared: Compared) -> bool:
    """Whether the interval is narrow enough. Stopping by the verdict would bias the result."""
    low, high = compared.interval or []
    return high / low <= _NARROW
