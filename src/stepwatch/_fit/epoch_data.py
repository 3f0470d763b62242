"""Data for one epoch after another."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any

from stepwatch._recorder import session
from stepwatch._recorder.passes import Feed
from stepwatch._recorder.steps import steps
from stepwatch._runfile.notes import Plan


class EpochData:
    """An iterable, an iterator with `reset()`, or a function that returns either."""

    def __init__(self, data: Any, label: str, size: int | Callable[[Any], int] | None) -> None:
        self._data, self._label, self._size = data, label, size
        self._is_a_factory = callable(data) and not hasattr(data, "__iter__")
        self._passes = 0
        self._weight = 1
        self.is_one_shot = False
        if not self._is_a_factory:
            self.is_one_shot = self._feed(data).is_iterator and not hasattr(data, "reset")

    def _feed(self, data: Any) -> Feed:
        try:
            return Feed(data, mode="train", limit=None, cycle=False, size=self._size)
        except TypeError:
            kind = type(data).__name__
            raise TypeError(
                f"fit() can't take batches from {self._label}: it is a {kind}"
            ) from None

    def require_passes(self, count: int) -> None:
        if count > 1 and self.is_one_shot:
            raise ValueError(self._why_exhausted())

    def _why_exhausted(self) -> str:
        return (
            f"fit() needs {self._label} more than once, but it runs out after one pass: "
            "give a list, a loader, or a function that returns a new generator"
        )

    def batches(self, mode: str, unit: str, *, start: int = 0, skip: int = 0) -> Iterator[Any]:
        """Yields each batch with its weight. `skip` were done before a resume."""
        data = self._data() if self._is_a_factory else self._data
        feed = self._feed(data)
        if self._passes and not self._is_a_factory and feed.is_iterator and hasattr(data, "reset"):
            data.reset()
        self._passes += 1
        if skip:
            if mode == "train" and hasattr(data, "__len__"):
                session.note(Plan(steps_per_epoch=len(data)))
            iterator = feed.open()
            data = iter(getattr(iterator, "__next__", None) or iterator.next, object())
            next(itertools.islice(data, skip - 1, None), None)

        def size_of(batch: Any) -> int:
            self._weight = feed.size_of(batch)
            return self._weight

        is_empty = not skip
        for batch in steps(data, mode, size=size_of, unit=unit, start=start):
            is_empty = False
            if session.current is None:  # then `steps` takes no sizes
                size_of(batch)
            if self._weight < 0:
                session.warn_of_misuse(
                    f"fit() can't tell the size of a batch of {self._label}, so all count the "
                    "same in the means: pass size="
                )
            yield batch, 1 if self._weight < 0 else self._weight
        if is_empty:
            empty = f"fit() got no batch from {self._label}: it is empty"
            raise ValueError(self._why_exhausted() if self._passes > 1 else empty)
