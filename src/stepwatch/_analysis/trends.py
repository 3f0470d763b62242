"""Patterns in a series of step times: a lasting rise, a rhythm, and a slow spell."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from stepwatch._runfile.columns import Floats, Ints

_MOST_BLOCKS, _SMALLEST_BLOCK, _FEWEST_BLOCKS = 100, 4, 4
_LEAST_RISE = 1.25
_SPELL = 1.8  # times the early pace
_UNBROKEN = 0.8  # of a spell's blocks must be slow
_FEWEST_BEATS = 3


@dataclass(frozen=True)
class Rise:
    first: int  # the first slower step
    late: int  # from here on, the pace is the final one
    is_gradual: bool


def regrouped(values: Floats | Ints, cycles: Ints) -> Floats:
    """Returns the rows' values as sums over equal numbers of cycles, as many as there are rows.

    Otherwise a long run's merged rows would pass for a short part of it.
    """
    if not (cycles > 1).any():
        return values.astype(np.float64, copy=False)
    done = np.append(0, np.cumsum(cycles))
    edges = np.linspace(0, done[-1], len(done))
    sums: Floats = np.diff(np.interp(edges, done, np.append(0, np.cumsum(values))))
    return sums


def row_of_group(group: int, cycles: Ints) -> int:
    """Returns the row in which a group of `regrouped` begins."""
    done = np.cumsum(cycles)
    return int(np.searchsorted(done, group * int(done[-1]) // len(cycles), "right"))


def lasting_rise(seconds: Floats) -> Rise | None:
    """A jump or a ramp, whichever fits the means of blocks better, if it holds to the end."""
    size = max(_SMALLEST_BLOCK, -(-len(seconds) // _MOST_BLOCKS))
    count = len(seconds) // size
    if count < 2 * _FEWEST_BLOCKS:
        return None
    blocks = seconds[: count * size].reshape(count, size).mean(axis=1)
    blocks = np.minimum(blocks, np.sort(blocks)[-_FEWEST_BLOCKS])  # a spike must not place it
    at = np.arange(count)
    jump, jump_fit = _best_shape(blocks, at >= at[_FEWEST_BLOCKS : 1 - _FEWEST_BLOCKS, None])
    ramp, ramp_fit = _best_shape(blocks, np.maximum(at - at[:-_FEWEST_BLOCKS, None], 0))
    is_gradual = ramp_fit > jump_fit
    first = ramp + 1 if is_gradual else jump + _FEWEST_BLOCKS
    late = count - max(_FEWEST_BLOCKS, (count - first) // 4) if is_gradual else first
    before, after = blocks[: max(first, _FEWEST_BLOCKS)], blocks[late:]
    slower = _LEAST_RISE * np.median(before)
    holds = (
        min(np.median(after), np.median(after[-max(_FEWEST_BLOCKS, len(after) // 4) :])) > slower
    )
    if not (holds and np.quantile(after, 0.2) > np.quantile(before, 0.8)):
        return None
    if is_gradual:
        return Rise(first * size, late * size, True)
    # Within the blocks on either side, the step at which the slower pace fits best.
    near = seconds[(first - 1) * size : (first + 1) * size]
    midway = (np.median(before) + np.median(after)) / 2
    step = (first - 1) * size + int(np.argmin(np.append(0, np.cumsum(near - midway))))
    return Rise(step, step, False)


def _best_shape(
    blocks: Floats, shapes: np.ndarray[tuple[int, ...], np.dtype[np.generic]]
) -> tuple[int, float]:
    centred = shapes.astype(float)
    centred -= centred.mean(axis=1, keepdims=True)
    fits = centred @ blocks / np.linalg.norm(centred, axis=1)
    return int(fits.argmax()), float(fits.max())


def rhythm(moments: Ints | Floats, excess_s: Floats, tolerance: float) -> Ints:
    """Those stalls that come at even gaps and hold most of the time, or none."""
    if len(moments) >= _FEWEST_BEATS:
        # Chance stalls are many and small, so the size to go by is that of the median second.
        ordered = np.sort(excess_s)
        typical = ordered[np.searchsorted(np.cumsum(ordered), ordered.sum() / 2)]
        large = np.flatnonzero(excess_s >= typical / 2)
        gaps = np.diff(moments[large])
        if len(large) >= _FEWEST_BEATS:
            even = np.abs(gaps - np.median(gaps)) <= tolerance * np.median(gaps)
            if even.mean() >= 0.7 and even.sum() >= _FEWEST_BEATS - 1:
                return large
    return np.zeros(0, np.int64)


def slow_spell(seconds: Floats) -> slice | None:
    """Returns the one stretch of far slower steps, if the old pace came back after it."""
    size = max(_SMALLEST_BLOCK, len(seconds) // _MOST_BLOCKS)
    if (count := len(seconds) // size) < 2 * _FEWEST_BLOCKS:
        return None
    blocks = np.median(seconds[len(seconds) % size :].reshape(count, size), axis=1)
    early = np.median(blocks[:_FEWEST_BLOCKS])
    slow = np.flatnonzero(blocks > _SPELL * early)
    if len(slow) < 2 or slow[-1] == count - 1 or len(slow) < _UNBROKEN * (np.ptp(slow) + 1):
        return None
    if np.median(blocks[slow[-1] + 1 :]) > _LEAST_RISE * early:
        return None
    # Within the blocks on either side, the steps at which the slower pace fits best.
    so_far = np.append(0, np.cumsum(seconds - (early + np.median(blocks[slow])) / 2))
    first, last = len(seconds) % size + slow[[0, -1]] * size
    low = max(0, first - size)
    start = low + int(so_far[low : first + size].argmin())
    return slice(start, last + int(so_far[last : last + 2 * size].argmax()))
