"""`DataLoader`: the wait for each batch, its size, and what the workers spend on it."""

from __future__ import annotations

import functools
import time
from typing import Any

from stepwatch._adapters import loading, spans
from stepwatch._adapters.patches import Patches
from stepwatch._adapters.wrappers import Function, timed, wrapper
from stepwatch._recorder import session, usage
from stepwatch._recorder.hot import core
from stepwatch._runfile import phases


def attach(patches: Patches, torch: Any) -> None:
    base = "utils.data.dataloader._BaseDataLoaderIter"
    if patches.wrap(torch, f"{base}.__next__", loading.time_next, phases.DATA):
        patches.wrap(torch, "utils.data.DataLoader.__iter__", _time_iter, phases.DATA)
        patches.wrap(torch, f"{base}._next_index", _count_indices, None)
    for fetcher in ("_MapDatasetFetcher", "_IterableDatasetFetcher"):
        patches.wrap(
            torch,
            f"utils.data._utils.fetch.{fetcher}.fetch",
            functools.partial(_time_making, torch.utils.data.get_worker_info),
            None,
        )


def _time_iter(make_iterator: Function) -> Function:
    timed_iter = loading.time_iter(make_iterator)

    @wrapper(make_iterator)
    def __iter__(loader: Any) -> Any:
        if (persistent := getattr(loader, "_iterator", None)) is not None:
            loading.pass_of(persistent).sizes.clear()
        return timed_iter(loader)

    return __iter__


def _count_indices(next_index: Function) -> Function:
    """The sampler's indices give a batch's size, whatever shape the collate function gives it."""

    @wrapper(next_index)
    def _next_index(iterator: Any) -> Any:
        indices = next_index(iterator)
        # An iterable dataset is given placeholders, however short its last batch is.
        is_real = type(indices) is list and indices and indices[0] is not None
        if is_real and getattr(iterator, "_auto_collation", False):
            loading.pass_of(iterator).sizes.append(len(indices))
        return indices

    return _next_index


def _time_making(worker_info: Function, fetch: Function) -> Function:
    timed_fetch = timed(spans.LOAD, fetch)

    @wrapper(fetch)
    def fetch_anywhere(fetcher: Any, indices: Any) -> Any:
        worker = worker_info()
        if worker is not None and (run := session.current) and run.first_time("worker"):
            run.become_a_worker(worker.id)
        # A worker's helper threads work for its batches; the trainer's don't.
        cpu_clock = time.thread_time_ns if worker is None else time.process_time_ns
        began, cpu = core.now(), cpu_clock()
        batch = (fetch if worker is None else timed_fetch)(fetcher, indices)
        usage.batch_made(began, cpu_clock() - cpu)
        return batch

    return fetch_anywhere
