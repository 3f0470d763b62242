"""Counts of times in bins that are 1% wide, for the percentiles of steps that were merged."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stepwatch._runfile.columns import Floats, Ints, Table

_WIDTH, _BINS = np.log(1.01), 4000  # from a nanosecond to years


@dataclass(frozen=True)
class Sketch(Table):
    row: Ints  # the first of the steps' training
    bin: Ints
    count: Ints

    def with_steps(self, row: Ints, ns: Ints | Floats, count: Ints) -> Sketch:
        """Returns it with `count` more steps of each time."""
        bins = np.rint(np.log(np.maximum(ns, 1)) / _WIDTH).astype(np.int64)
        both = Sketch.concat([self, Sketch(row, bins, count)])
        keys, key = np.unique(both.row * _BINS + both.bin, return_inverse=True)
        return Sketch(*np.divmod(keys, _BINS), np.bincount(key, both.count).astype(np.int64))

    def quantiles_ns(self, shares: Sequence[float]) -> Floats:
        so_far = np.cumsum(np.bincount(self.bin, self.count))
        found: Floats = np.exp(np.searchsorted(so_far, np.multiply(shares, so_far[-1])) * _WIDTH)
        return found
