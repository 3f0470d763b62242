"""Times each sample of a data set, as torch's own code walks the indices of a batch."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterator
from typing import Any

from stepwatch._passive import attribute, length_of, storage
from stepwatch._recorder import run_state, session
from stepwatch._recorder.hot import IN_C, core
from stepwatch._runfile import secrets
from stepwatch._runfile.notes import SlowSamples

_OUTLIER, _SHORTEST_OUTLIER_NS = 10, 5_000_000  # times the usual sample
_WORTH_A_HOOK_NS = 1_000_000  # for a sample, beside which an audit hook costs nothing
_MOST_KEPT = 32


class _Opened(threading.local):
    path: str | None = None  # the latest, on this thread


_opened, _hooks = _Opened(), list[object]()


class _DataSet:
    def __init__(self, name: str, length: int | None) -> None:
        self.name, self.length = name, length
        self.samples = self.ns = self.usual_samples = self.usual_ns = 0
        self.slowest: dict[int, list[Any]] = {}  # by index: times, nanoseconds and path

    def take(self, index: int, ns: int) -> None:
        self.samples, self.ns = self.samples + 1, self.ns + ns
        if ns > _WORTH_A_HOOK_NS and self.samples <= 2:
            _watch_files()
        if ns < _SHORTEST_OUTLIER_NS or ns * self.usual_samples <= _OUTLIER * self.usual_ns:
            self.usual_samples, self.usual_ns = self.usual_samples + 1, self.usual_ns + ns
            return
        _watch_files()
        times, total, path = self.slowest.get(index, (0, 0, None))
        path = secrets.mask(_opened.path) if _opened.path else path
        self.slowest[index] = [times + 1, total + ns, path]
        if len(self.slowest) > _MOST_KEPT:
            del self.slowest[min(self.slowest, key=lambda one: self.slowest[one][1])]


class _DataSets(dict[tuple[str, int | None], _DataSet]):
    def __init__(self) -> None:
        self.by_id: dict[int, _DataSet] = {}
        self._noted = 0
        if session.current is not None:
            session.current.flusher.name_notes.append(self._notes)

    def _notes(self) -> list[Any]:
        one = max(list(self.values()), key=lambda each: each.ns, default=None)
        if one is None or one.samples == self._noted:
            return []
        self._noted = one.samples
        slowest = [(index, n, ns / 1e9, path) for index, (n, ns, path) in list(one.slowest.items())]
        totals = {"samples": one.samples, "seconds": one.ns / 1e9, "slowest": slowest}
        return [SlowSamples.read({"data_set": one.name, "length": one.length, **totals})]


class _TimedIndices(list[int]):
    """The time from handing out an index to being asked for the next is that sample's."""

    data_set: _DataSet
    subset: list[int] | range | None

    def __iter__(self) -> Iterator[int]:
        for index in list.__iter__(self):
            _opened.path, began = None, core.now()
            yield index
            took = core.now() - began
            self.data_set.take(index if self.subset is None else self.subset[index], took)


def timed(fetcher: Any, indices: Any, *, in_a_worker: bool) -> Any:
    """Returns indices that time their samples, or None if the script's code would be given them."""
    data, subset = attribute(fetcher, "dataset"), None
    if type(indices) is not list or not attribute(fetcher, "auto_collation"):
        return None
    if type(data) is sys.modules["torch"].utils.data.Subset:
        data, subset = data.dataset, data.indices
        if type(subset) not in (list, range):
            return None
    fetches_at_once = storage.member(type(data), "__getitems__")[0] is not storage.MISSING
    forwards = storage.member(type(data), "__getattr__")[0] is not storage.MISSING
    if fetches_at_once or forwards or not all(type(one) is int for one in indices[:1]):
        return None
    known = run_state.part(_DataSets)
    if (own := known.by_id.get(id(fetcher))) is None or own.name != storage.name_of(type(data)):
        key = storage.name_of(type(data)), length_of(data)
        known.by_id = {id(fetcher): (own := known.setdefault(key, _DataSet(*key)))}
    if in_a_worker or own.usual_ns > _WORTH_A_HOOK_NS * max(1, own.usual_samples):
        _watch_files()
    found = _TimedIndices(indices)
    found.data_set, found.subset = own, subset
    return found


def _watch_files() -> None:
    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and type(path := arguments[0]) is not int:
            is_plain = type(path) is str or storage.package_of(type(path)) == "pathlib"
            if is_plain and not (text := os.fspath(path)).endswith((".py", ".pyc")):
                _opened.path = text

    # A hook lets threads switch within the pure-Python reading of stacks, which then holds frames.
    if IN_C and not _hooks:
        _hooks.append(audit)
        sys.addaudithook(audit)
