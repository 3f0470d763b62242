"""`steps`: a transparent wrapper of a loader."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

from stepwatch._passive import note_length
from stepwatch._recorder import arguments
from stepwatch._recorder.passes import Feed, TimedPass, has_method

Batch = TypeVar("Batch", covariant=True)


class Stepper(Protocol[Batch]):
    def next(self) -> Batch: ...


class TimedLoader(Generic[Batch]):
    """A loader whose batches are timed. Every attribute not listed here is the loader's."""

    __slots__ = ("__weakref__", "_stepwatch_feed", "_stepwatch_pass")
    _stepwatch_feed: Feed
    _stepwatch_pass: TimedPass | None  # the one that `next(wrapper)` walks

    def __init__(self, feed: Feed) -> None:
        object.__setattr__(self, "_stepwatch_feed", feed)
        object.__setattr__(self, "_stepwatch_pass", None)

    @property
    def mean_wait_s(self) -> float:
        """The mean wait for a batch, the first left out. NaN until there are two."""
        feed = self._stepwatch_feed
        return feed.waited / (feed.batches - 1) / 1e9 if feed.batches > 1 else math.nan

    def reset(self, *args: Any, **kwargs: Any) -> Any:
        """Clears the mean wait and the count towards `limit`, and resets the source if it can."""
        if self._stepwatch_pass is not None:
            self._stepwatch_pass.finish()
            object.__setattr__(self, "_stepwatch_pass", None)
        return self._stepwatch_feed.reset(*args, **kwargs)

    def __iter__(self) -> Iterator[Batch]:
        return TimedPass(self._stepwatch_feed)

    def __getattr__(self, name: str) -> Any:
        feed = self._stepwatch_feed
        if name in ("__deepcopy__", "__setstate__") or (name == "__len__" and feed.cycle):
            raise AttributeError(name)
        return getattr(feed.source, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._stepwatch_feed.source, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self._stepwatch_feed.source, name)

    def __dir__(self) -> list[str]:
        return [*dir(self._stepwatch_feed.source), "mean_wait_s", "reset"]

    def __repr__(self) -> str:
        return f"steps({self._stepwatch_feed.source!r})"

    def __bool__(self) -> bool:
        return bool(self._stepwatch_feed.source)

    def __reduce_ex__(self, protocol: Any) -> Any:
        feed = self._stepwatch_feed
        return functools.partial(steps, **feed.options), (feed.source,)

    if TYPE_CHECKING:

        def __len__(self) -> int: ...
        def __next__(self) -> Batch: ...

    else:
        # Frameworks choose how to read a loader by `isinstance`.
        __class__ = property(lambda self: self._stepwatch_feed.source.__class__)


def _length(self: TimedLoader[Any]) -> int:
    feed = self._stepwatch_feed
    if feed.cycle and feed.limit is not None:
        return feed.limit
    note_length(feed.source, length := len(feed.source))
    note_length(self, length := length if feed.limit is None else min(feed.limit, length))
    return length


def _next(self: TimedLoader[Any]) -> Any:
    if self._stepwatch_pass is None:
        object.__setattr__(self, "_stepwatch_pass", TimedPass(self._stepwatch_feed))
    return next(self._stepwatch_pass)  # type: ignore[arg-type]


def _passed_through(name: str) -> Callable[..., Any]:
    return lambda self, *args: getattr(self._stepwatch_feed.source, name)(*args)


@functools.cache
def _class_with(methods: frozenset[str]) -> type[TimedLoader[Any]]:
    """Python looks special methods up on the class, so each set of them needs its own."""
    own: dict[str, Any] = {"__len__": _length, "__next__": _next, "next": _next}
    members = {name: own.get(name) or _passed_through(name) for name in methods}
    return type("TimedLoader", (TimedLoader,), {"__slots__": (), **members})


def steps(
    source: Iterable[Batch] | Stepper[Batch],
    mode: str = "train",
    *,
    limit: int | None = None,
    cycle: bool = False,
    size: int | Callable[[Batch], int] | None = None,
    unit: str = "samples",
    start: int = 0,
) -> TimedLoader[Batch]:
    """Wraps a loader: times each wait, marks each step and counts samples.

    `mode` is "train" or "validation". `limit` ends a pass after that many batches, and `cycle`
    restarts a source that runs out first. `size` is a batch's size, or a function of the batch
    that gives it, in `unit`. `start` is the number of steps that were done before a resume.
    """
    if mode not in ("train", "validation"):
        raise ValueError(f'mode must be "train" or "validation", not {mode!r}')
    if not isinstance(unit, str):
        raise TypeError(f'unit must be a word such as "tokens", not {unit!r}')
    feed = Feed(
        source,
        mode=mode,
        limit=arguments.optional_count("limit", limit),
        cycle=cycle,
        size=size if callable(size) else arguments.optional_count("size", size, 1),
        unit=unit,
        start=arguments.count("start", start),
    )
    special = ("__len__", "__getitem__", "__enter__", "__exit__", "__call__")
    methods = {name for name in special if has_method(source, name)}
    if feed.is_iterator:
        methods |= {"__next__", "next"} if feed.has_next else {"__next__"}
    if cycle:
        methods = methods - {"__len__"} if limit is None else methods | {"__len__"}
    return _class_with(frozenset(methods))(feed)
