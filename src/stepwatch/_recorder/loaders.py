"""The settings of loaders, so that advice can leave out what is already on."""

from __future__ import annotations

import contextlib
import sys
import weakref
from typing import Any

from stepwatch._passive import attribute, length_of
from stepwatch._recorder import identities, run_state, session, stacks
from stepwatch._recorder.hot import core
from stepwatch._runfile.notes import Loader

_SETTINGS = ("batch_size", "num_workers", "prefetch_factor", "persistent_workers", "pin_memory")
_MOST = 1000
_FRESH_NS = 500_000_000


class _Loaders:
    def __init__(self) -> None:
        self.numbers: dict[tuple[object, ...], int] = {}
        self.recent: dict[tuple[int, bool], tuple[int, int]] = {}  # when each got which number
        self.data_sets = weakref.WeakValueDictionary[
            int, object
        ]()  # by `id`: hashing may run its code
        self.lengths: dict[int, int | None] = {}  # by the identity of a loader, or of its class


def number_of(loader: object, *, declared: bool = False) -> int:
    """Notes a loader's settings. Loaders that are set up alike share a number; 0 is unknown."""
    known, key = run_state.part(_Loaders).recent, (identities.number_of(loader), declared)
    # Working a length out takes as long as a small step, and some epochs have only a few.
    if key not in known or core.now() - known[key][0] > _FRESH_NS:
        if len(known) >= _MOST:
            known.clear()
        known[key] = core.now(), _note(loader, declared)
    return known[key][1]


def _note(loader: object, declared: bool) -> int:
    found = {name: attribute(loader, name) for name in _SETTINGS}
    settings = {name: value for name, value in found.items() if type(value) in (int, bool)}
    if (length := length_of(loader)) is not None:
        settings["length"] = length
    _keep_length(loader, length)
    if not stacks.is_a_librarys(type(data_set := attribute(loader, "dataset"))):
        with contextlib.suppress(TypeError):  # as for a list, or None
            run_state.part(_Loaders).data_sets[id(data_set)] = data_set
    settings["declared"] = declared
    if "num_workers" in settings:
        settings["forks"] = _forks(attribute(loader, "multiprocessing_context"))
    key, numbers = (type(loader).__name__, *settings.items()), run_state.part(_Loaders).numbers
    if key not in numbers and len(numbers) < _MOST:
        numbers[key] = len(numbers) + 1
        session.note(Loader(number=numbers[key], type=type(loader).__name__, **settings))
    return numbers.get(key, 0)


def _keep_length(loader: object, length: int | None) -> None:
    lengths = run_state.part(_Loaders).lengths
    if len(lengths) >= _MOST:
        lengths.clear()
    lengths[identities.number_of(loader)] = length
    kind = identities.number_of(type(loader))
    if lengths.setdefault(kind, length) != length:
        lengths[kind] = None


def data_sets() -> list[object]:
    """Returns the user's own data sets that are in use. No variable of the script need hold one."""
    return list(run_state.part(_Loaders).data_sets.values())


def noted_length(loader: object) -> int | None:
    """Returns a loader's length at its latest pass. For a class, the one that all of it share."""
    return run_state.part(_Loaders).lengths.get(identities.find(loader) or 0)


def _forks(context: Any) -> bool:
    """Whether workers start as copies. Otherwise each imports the script anew."""
    context = sys.modules.get("multiprocessing") if context is None else context
    ask = attribute(context, "get_start_method")
    is_pythons = attribute(attribute(ask, "__func__"), "__module__") == "multiprocessing.context"
    method = context if type(context) is str else is_pythons and ask(allow_none=True)
    return method == "fork" if method else sys.platform == "linux" and sys.version_info < (3, 14)
