"""`DataLoader`: the wait for each batch, its size, and what the workers spend on it."""

from __future__ import annotations

import functools
import time
from typing import Any

from stepwatch._adapters import loading, spans
from stepwatch._adapters.patches import Patches
from stepwatch._adapters.stand_ins import Advised, Function, within
from stepwatch._adapters.torch import sample_timer
from stepwatch._passive import attribute
from stepwatch._recorder import session, usage
from stepwatch._recorder.hot import ON, FastPath, core
from stepwatch._recorder.hot_types import INDEXING, MAKING
from stepwatch._runfile import phases

_BRIEF_NS, _BRIEF_SAMPLE_NS = 1_000_000, 100_000
_sizes_of_iterator: dict[int, Any] = {}
_trainers_fetchers: dict[int, Any] = {}  # those that are no worker's


def attach(patches: Patches, torch: Any) -> None:
    base = "utils.data.dataloader._BaseDataLoaderIter"
    if patches.advise(torch, f"{base}.__next__", loading.fetching, phases.DATA):
        patches.advise(torch, "utils.data.DataLoader.__iter__", _opening, phases.DATA)
        patches.advise(torch, "utils.data.DataLoader.__len__", loading.measuring, None)
        counting = FastPath(INDEXING, _count_indices, _sizes_of_iterator, spans.DATA)
        patches.advise(torch, f"{base}._next_index", counting, None)
    advice = functools.partial(_time_making, torch.utils.data.get_worker_info)
    making = FastPath(MAKING, advice, _trainers_fetchers, spans.DATA)
    for fetcher in ("_MapDatasetFetcher", "_IterableDatasetFetcher"):
        patches.advise(torch, f"utils.data._utils.fetch.{fetcher}.fetch", making, None)


def _opening(loader: Any) -> Advised:
    if (persistent := attribute(loader, "_iterator")) is not None:
        loading.pass_of(persistent).sizes.clear()
    return loading.opening(loader)


def _count_indices(iterator: Any) -> Advised:
    """The sampler's indices give a batch's size, whatever shape the collate function gives it."""
    indices = yield
    # An iterable dataset is given placeholders, however short its last batch is.
    is_real = type(indices) is list and indices and indices[0] is not None
    if is_real and getattr(iterator, "_auto_collation", False):
        sizes = loading.pass_of(iterator).sizes
        sizes.append(len(indices))
        loading.keep_beside(iterator, _sizes_of_iterator, sizes)


def _time_making(worker_info: Function, fetcher: Any, indices: Any = None, /) -> Advised:
    worker = worker_info()
    if worker is not None and (run := session.current) and run.first_time("worker"):
        run.become_a_worker(worker.id)
    # A worker's helper threads work for its batches; the trainer's don't.
    cpu_clock = time.thread_time_ns if worker is None else time.process_time_ns
    began, cpu = core.now(), cpu_clock()
    asked = None
    if type(fetcher).__name__ == "_MapDatasetFetcher" and core.state == ON:
        timed = sample_timer.timed(fetcher, indices, in_a_worker=worker is not None)
        asked = None if timed is None else ((fetcher, timed), dict[str, Any]())
    if worker is None:
        yield asked
        # Brief batches are left to C, and their samples aren't timed.
        if asked is None or core.now() - began < max(_BRIEF_NS, _BRIEF_SAMPLE_NS * len(indices)):
            loading.keep_beside(fetcher, _trainers_fetchers, True)
    else:
        yield from within(spans.LOAD, asked=asked)
    usage.batch_made(began, cpu_clock() - cpu)
