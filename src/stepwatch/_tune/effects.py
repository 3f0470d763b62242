"""What a change does to the results, by the evidence of a trial with it and one without."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from statistics import fmean

from stepwatch._changes.registry import EFFECTS, NUMERICS, REORDERED, SAME
from stepwatch._trial.evidence import Evidence, PassChecksums

_MORE_REPEATS = 0.05  # as a share of the rows, on top of what chance gives


@dataclass(frozen=True)
class Effect:
    kind: str
    drift: float | None = None
    unchecked: str | None = None
    harm: str | None = None  # to the data: no `--allow` accepts it


@dataclass(frozen=True)
class Repeatable:
    """What two unchanged trials agree on. Only that can show a change's effect."""

    batches: bool = True
    losses: bool = True

    @classmethod
    def of(cls, a: Evidence, b: Evidence) -> Repeatable:
        return cls(_same_batches(a, b) is not False, _same_results(a, b) is not False)


def worst(kinds: Iterable[str]) -> str:
    return max(kinds, key=EFFECTS.index)


def effect_of(a: Evidence, b: Evidence, repeatable: Repeatable, expected: str) -> Effect:
    """Returns what a change did to the results. `a` is from the trial without it."""
    if harm := _harm_to_data(a, b):
        return Effect(REORDERED, harm=harm)
    batches = _same_batches(a, b) if repeatable.batches else None
    results = _same_results(a, b) if repeatable.losses else None
    draws_differ = repeatable.losses and _agree(a.generators, b.generators) is False
    if results is None:
        kind = worst([expected, REORDERED]) if batches is False else expected
        if repeatable.losses:
            return Effect(kind, unchecked="no loss was seen")
        what = "losses" if repeatable.batches else "batches and losses"
        return Effect(kind, unchecked=f"the {what} differ even between unchanged runs")
    if batches is False or draws_differ:
        # Other draws hide any change in the arithmetic.
        return Effect(NUMERICS if expected == NUMERICS else REORDERED)
    return Effect(SAME) if results else Effect(NUMERICS, _drift(a, b))


def _agree(a: Mapping[str, float], b: Mapping[str, float]) -> bool | None:
    shared = a.keys() & b.keys()
    return all(repr(a[key]) == repr(b[key]) for key in shared) if shared else None  # NaN is NaN


def _same_results(a: Evidence, b: Evidence) -> bool | None:
    found = [_agree(a.losses, b.losses), _agree(a.weights, b.weights)]
    return None if found == [None, None] else False not in found


def _same_batches(a: Evidence, b: Evidence) -> bool | None:
    pairs = [
        pair
        for one, other in zip(a.passes, b.passes, strict=False)
        for pair in zip(one.batches, other.batches, strict=False)
        if None not in pair
    ]
    return all(one == other for one, other in pairs) if pairs else None


def _drift(a: Evidence, b: Evidence) -> float | None:
    steps = [key for key in a.losses if key in b.losses and math.isfinite(a.losses[key])]
    if not steps:
        return None
    size = fmean(abs(a.losses[key]) for key in steps) or 1.0
    return max(abs(a.losses[key] - b.losses[key]) for key in steps) / size


def _harm_to_data(a: Evidence, b: Evidence) -> str | None:
    pairs = list(zip(a.passes, b.passes, strict=False))
    if not all(math.isfinite(b.losses.get(k, 0)) for k, v in a.losses.items() if math.isfinite(v)):
        return "the loss is no longer finite"
    is_copied = any(
        two.is_iterable and two.workers > max(1, one.workers) and not b.asks_which_worker
        for one, two in pairs
    )
    why = ": each worker reads all of an iterable dataset that isn't sharded" * is_copied
    for one, other in pairs:
        if one.is_whole and other.samples > one.samples:
            return f"it repeats data{why or ': a pass has more samples than before'}"
        if other.is_whole and other.samples < one.samples:
            return f"it drops data: a pass has {other.samples:,} samples, not {one.samples:,}"
    if any(_repeats_more(some) for some in (pairs, *([pair] for pair in pairs))):
        return f"it repeats data{why or ', as when each worker has a copy of one generator'}"
    if is_copied and not all(two.is_whole for _, two in pairs[:1]):
        return "it may repeat data: the iterable dataset never asks which worker it is in"
    return None


def _repeats_more(pairs: list[tuple[PassChecksums, PassChecksums]]) -> bool:
    before: list[int] = []
    after: list[int] = []
    for one, other in pairs:
        before += one.rows[: len(other.rows)]
        after += other.rows[: len(one.rows)]
    count, distinct = len(before), len(set(before))
    by_chance = 3 * math.sqrt(2 * min(distinct, count - distinct) + 1)
    return distinct - len(set(after)) > _MORE_REPEATS * distinct + by_chance
