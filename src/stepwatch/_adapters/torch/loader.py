"""`DataLoader`: the wait for each batch, its size, and what the workers spend on it."""

from __future__ import annotations

import functools
import itertools
import weakref
from collections import deque
from typing import Any

from stepwatch._adapters import spans
from stepwatch._adapters.patches import Function, Patches, wrapper
from stepwatch._recorder import loaders, session
from stepwatch._recorder.frames import hide_own_frames
from stepwatch._recorder.sizes import batch_size
from stepwatch._runfile import ops, phases

_pass_numbers = itertools.count(1)


class _Pass:
    def __init__(self) -> None:
        self.number = 0
        # How many indices the sampler gave for each batch on its way. That holds whatever
        # shape the collate function gives the batch.
        self.sizes: deque[int] = deque(maxlen=1 << 16)


_passes: dict[int, _Pass] = {}


def _pass_of(iterator: Any) -> _Pass:
    key = id(iterator)
    if key not in _passes:
        _passes[key] = _Pass()
        weakref.finalize(iterator, _passes.pop, key, None).atexit = False
    return _passes[key]


def attach(patches: Patches, torch: Any) -> None:
    base = "utils.data.dataloader._BaseDataLoaderIter"
    if patches.wrap(torch, f"{base}.__next__", _time_next, phases.DATA):
        patches.wrap(torch, "utils.data.DataLoader.__iter__", _time_iter, phases.DATA)
        patches.wrap(torch, f"{base}._next_index", _count_indices, None)
    for fetcher in ("_MapDatasetFetcher", "_IterableDatasetFetcher"):
        patches.wrap(
            torch,
            f"utils.data._utils.fetch.{fetcher}.fetch",
            functools.partial(_time_in_worker, torch.utils.data.get_worker_info),
            None,
        )


def _time_iter(make_iterator: Function) -> Function:
    @wrapper(make_iterator)
    def __iter__(loader: Any) -> Any:
        if (persistent := getattr(loader, "_iterator", None)) is not None:
            _pass_of(persistent).sizes.clear()
        if not spans.DATA.ready():
            return make_iterator(loader)
        number = next(_pass_numbers)
        spans.DATA.enter(ops.PASS, number, loaders.number_of(loader))
        try:
            iterator = make_iterator(loader)
        finally:
            spans.DATA.leave()
        if hasattr(iterator, "_next_index"):
            _pass_of(iterator).number = number
        return iterator

    return __iter__


def _time_next(fetch: Function) -> Function:
    enter, leave = spans.DATA.enter, spans.DATA.leave

    @functools.wraps(fetch)
    def __next__(iterator: Any) -> Any:
        state = _passes.get(id(iterator)) or _pass_of(iterator)
        entered = enter(ops.FETCH, state.number)
        try:
            batch = fetch(iterator)
        except BaseException as error:
            drained = isinstance(error, StopIteration)
            if state.sizes and not drained:
                state.sizes.popleft()
            if entered:
                leave(ops.DRAINED if drained else ops.MOVE, state.number)
            hide_own_frames(error)
            raise
        size = state.sizes.popleft() if state.sizes else None
        if entered:
            leave(ops.BATCH, state.number, batch_size(batch) if size is None else size)
        return batch

    return __next__


def _count_indices(next_index: Function) -> Function:
    @functools.wraps(next_index)
    def _next_index(iterator: Any) -> Any:
        try:
            indices = next_index(iterator)
        except BaseException as error:
            hide_own_frames(error)
            raise
        # An iterable dataset is given placeholders, however short its last batch is.
        if (
            type(indices) is list
            and indices
            and indices[0] is not None
            and getattr(iterator, "_auto_collation", False)
        ):
            (_passes.get(id(iterator)) or _pass_of(iterator)).sizes.append(len(indices))
        return indices

    return _next_index


def _time_in_worker(worker_info: Function, fetch: Function) -> Function:
    @functools.wraps(fetch)
    def timed_fetch(fetcher: Any, indices: Any) -> Any:
        worker = worker_info()
        entered = worker is not None and spans.LOAD.enter()
        if entered and (run := session.current) and run.first_time("worker"):
            run.quiet_faults = True
            run.note("process", worker=worker.id)
        try:
            return fetch(fetcher, indices)
        except BaseException as error:
            hide_own_frames(error)
            raise
        finally:
            if entered:
                spans.LOAD.leave()

    return timed_fetch
