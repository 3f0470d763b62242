"""Marks for a framework's own loaders: where a pass opens, each fetch, and each batch's size."""

from __future__ import annotations

import itertools
import weakref
from collections import deque
from collections.abc import Iterator
from typing import Any

from stepwatch._adapters import spans
from stepwatch._adapters.stand_ins import Advised, stand_in
from stepwatch._passive import note_length
from stepwatch._recorder import loaders
from stepwatch._recorder.batch_sizes import batch_size
from stepwatch._recorder.hot import CallFailed, FastPath
from stepwatch._recorder.hot_types import FETCHING, Advice
from stepwatch._runfile import ops

_pass_numbers = itertools.count(1)


class PassState:
    def __init__(self) -> None:
        self.number = 0  # while no pass is open
        self.sizes: deque[int] = deque(maxlen=1 << 16)  # of batches on their way, if known


_passes: dict[int, PassState] = {}


def pass_of(iterator: Any) -> PassState:
    if id(iterator) not in _passes:
        keep_beside(iterator, _passes, PassState())
    return _passes[id(iterator)]


def keep_beside(instance: Any, table: dict[int, Any], value: Any) -> None:
    """Keeps a value for as long as an instance lives. Not in it: it may be pickled or inspected."""
    if id(instance) not in table:
        weakref.finalize(instance, table.pop, id(instance), None).atexit = False
    table[id(instance)] = value


def measuring(loader: Any) -> Advised:
    """Advises a loader's `__len__`, which only the job may call."""
    note_length(loader, (yield))


def opening(loader: Any) -> Advised:
    """Advises a loader's `__iter__`."""
    if not spans.DATA.ready():
        return
    number = next(_pass_numbers)
    spans.DATA.enter(ops.PASS, number, loaders.number_of(loader))
    try:
        iterator = yield
    finally:
        spans.DATA.leave()
    if hasattr(type(iterator), "__weakref__"):
        pass_of(iterator).number = number


def opening_a_generator(loader: Any) -> Advised:
    """The same for a loader whose iterator is a generator, which has no class to patch."""
    number = next(_pass_numbers)
    timed = _TimedIterator((yield))
    if spans.DATA.enter(ops.PASS, number, loaders.number_of(loader)):
        spans.DATA.leave()
        pass_of(timed).number = number
    return timed


def _fetching(iterator: Any) -> Advised:
    """Advises an iterator's `__next__`. One that was exhausted, or never opened, opens a pass."""
    state, span = pass_of(iterator), spans.DATA
    if not state.number and span.ready():
        state.number = next(_pass_numbers)
        span.enter(ops.PASS, state.number, loaders.number_of(iterator))
        span.leave()
    entered = span.enter(ops.FETCH, state.number)
    try:
        batch = yield
    except CallFailed as failure:
        exhausted = isinstance(failure.error, StopIteration)
        if entered:
            span.leave(ops.EXHAUSTED if exhausted else ops.MOVE, state.number)
        if exhausted:
            state.number = 0
        elif state.sizes:
            state.sizes.popleft()
        return
    size = state.sizes.popleft() if state.sizes else None
    if entered:
        span.leave(ops.BATCH, state.number, batch_size(batch) if size is None else size)


def with_fast_path(advice: Advice) -> FastPath:
    """C does the work of `fetching` for each iterator whose pass is open."""
    return FastPath(FETCHING, advice, _passes, spans.DATA, batch_size)


fetching = with_fast_path(_fetching)


class _TimedIterator:
    def __init__(self, iterator: Iterator[Any]) -> None:
        self.iterator = iterator

    def __iter__(self) -> _TimedIterator:
        return self

    __next__ = stand_in(lambda self: next(self.iterator), fetching)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.iterator, name)
