"""Picks the hot path, and holds the process's one recorder."""

from __future__ import annotations

import os

from stepwatch._hints import TYPE_CHECKING
from stepwatch._recorder import faults
from stepwatch._recorder.hot_types import ARMED, OFF, ON, CallFailed, Observer

if TYPE_CHECKING or os.environ.get("STEPWATCH_PURE_PYTHON") == "1":
    from stepwatch._recorder import pure_python as _chosen
else:
    try:
        from stepwatch._recorder import _hot as _chosen
    except ImportError:
        from stepwatch._recorder import pure_python as _chosen

__all__ = ["ARMED", "OFF", "ON", "CallFailed"]

Core = _chosen.Core
Memo = _chosen.Memo
OutlineCache = _chosen.OutlineCache
Probe = _chosen.Probe
Replayer = _chosen.Replayer
FastPath = _chosen.FastPath
Span = _chosen.Span
advise = _chosen.advise
sample_stacks = _chosen.sample_stacks
stacks_of = _chosen.stacks_of

IN_C = _chosen.__name__.endswith("._hot")
core = Core()
core.on_fault = faults.forgive
_observers: list[Observer] = []

if IN_C and not TYPE_CHECKING:
    phase = core.phase
else:  # a compiler can be told to ignore a function, but not a method

    def phase(name: str) -> Span:
        """A named span, as a `with` block or a decorator. Phases nest."""
        return core.phase(name)


def observe(observer: Observer) -> None:
    """Calls `observer(op, subject, value)` before each record, on the recording thread."""
    _observers.append(observer)
    _install_observers()


def unobserve(observer: Observer | None = None) -> None:
    """Removes one observer, or all."""
    _observers[:] = [kept for kept in _observers if observer is not None and kept != observer]
    _install_observers()


def _install_observers() -> None:
    core.observer = _tell_all if len(_observers) > 1 else next(iter(_observers), None)


def _tell_all(op: int, subject: int, value: int) -> None:
    for observer in tuple(_observers):  # one may remove itself
        observer(op, subject, value)
