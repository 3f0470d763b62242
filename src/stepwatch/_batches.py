"""Minibatches from arrays: the plain baseline for any input pipeline."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from typing import Any

from stepwatch._recorder import arguments


class Batches:
    """Has a length, and can be walked again: each walk is shuffled anew."""

    def __init__(
        self, arrays: tuple[Any, ...], starts: range, rows: int, epochs: int, shuffler: Any
    ) -> None:
        self._arrays, self._starts, self._rows = arrays, starts, rows
        self._epochs, self._shuffler = epochs, shuffler
        self.batch_size = starts.step

    def __len__(self) -> int:
        return self._epochs * len(self._starts)

    def __iter__(self) -> Iterator[Any]:
        for _ in range(self._epochs):
            order = self._shuffler and self._shuffler.permutation(self._rows)
            for start in self._starts:
                rows = slice(start, start + self.batch_size)
                if order is None:
                    parts = [getattr(array, "iloc", array)[rows] for array in self._arrays]
                else:
                    parts = [_take(array, order[rows]) for array in self._arrays]
                yield tuple(parts) if len(parts) > 1 else parts[0]


def batches(
    *arrays: Any,
    batch_size: int,
    epochs: int = 1,
    shuffle: bool = False,
    drop_last: bool = False,
    seed: int | None = None,
) -> Batches:
    """Returns slices of equally long arrays: a tuple a batch, or the slice alone for one array.

    Each epoch's short last batch is kept, unless `drop_last`. Shuffling draws from a generator
    of its own, seeded with `seed`.
    """
    size, epochs = (
        arguments.count("batch_size", batch_size, 1),
        arguments.count("epochs", epochs, 1),
    )
    seed = arguments.optional_count("seed", seed)
    if not arrays:
        raise TypeError("batches() needs at least one array")
    lengths = [_length(array) for array in arrays]
    if len(set(lengths)) > 1:
        raise ValueError(f"batches() needs arrays of one length, and got lengths {lengths}")
    rows = lengths[0]
    if not rows:
        raise ValueError("batches() got empty arrays")
    if drop_last and rows < size:
        raise ValueError(f"with drop_last, {rows} rows give no batch of batch_size={size}")
    shuffler = None
    if shuffle:
        import numpy as np

        shuffler = np.random.default_rng(seed)
    starts = range(0, rows - rows % size if drop_last else rows, size)
    return Batches(arrays, starts, rows, epochs, shuffler)


def _length(array: Any) -> int:
    if not isinstance(array, (str, bytes, Mapping)) and hasattr(array, "__getitem__"):
        if len(getattr(array, "shape", ())):  # a sparse matrix has no len()
            return int(array.shape[0])
        if not hasattr(array, "shape") and hasattr(array, "__len__"):
            return len(array)
    raise TypeError(f"batches() needs arrays or lists with rows, not {type(array).__name__}")


def _take(array: Any, rows: Any) -> Any:
    if not hasattr(array, "shape"):
        return [array[row] for row in rows.tolist()]
    if type(array).__module__.startswith("tensorflow."):
        return sys.modules["tensorflow"].gather(array, rows)
    return getattr(array, "iloc", array)[rows]
