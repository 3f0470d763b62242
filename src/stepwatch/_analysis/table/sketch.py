"""Counts of times in bins that are 1% wide, for the percentiles of steps that were merged."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from stepwatch._runfile.columns import Floats, Ints

_WIDTH, _BINS = np.log(1.01), 4000  # from a nanosecond to years


def of(ns: Ints | Floats) -> Ints:
    """Returns a sketch. Sketches are merged by adding them."""
    return np.bincount(np.rint(np.log(np.maximum(ns, 1)) / _WIDTH).astype(int), minlength=_BINS)


def quantiles_ns(counts: Ints, shares: Sequence[float]) -> Floats:
    bins = np.searchsorted(np.cumsum(counts), np.multiply(shares, counts.sum()))
    found: Floats = np.exp(bins * _WIDTH)
    return found
