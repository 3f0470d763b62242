"""Runs code right after the script imports a module, and never imports it first."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

from stepwatch._hints import Any
from stepwatch._recorder.frames import hide_own_frames

Trigger = Callable[[Any], None]

_waiting: dict[str, list[Trigger]] = {}


def after_import(name: str, trigger: Trigger) -> None:
    """Calls `trigger(module)` once the module is imported, which may be now."""
    if sys.modules.get(name) is not None:
        trigger(sys.modules[name])
        return
    _waiting.setdefault(name, []).append(trigger)
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)


def cancel(name: str, trigger: Trigger) -> None:
    if trigger in _waiting.get(name, ()):
        _waiting[name].remove(trigger)


class _Finder:
    """Finds nothing itself: it asks the others, and watches the loader that they give."""

    def __init__(self) -> None:
        self._asking: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not _waiting.get(name) or name in self._asking:
            return None
        self._asking.add(name)  # another finder may ask all the others in turn
        try:
            for finder in sys.meta_path:
                spec = (
                    finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
                )
                if spec is not None:
                    _watch(name, spec.loader)
                    return spec
        finally:
            self._asking.discard(name)
        return None


def _watch(name: str, loader: Any) -> None:
    if not (hasattr(loader, "exec_module") and hasattr(loader, "__dict__")):
        return
    execute = loader.exec_module

    def exec_module(module: ModuleType) -> None:
        if module.__name__ == name:  # a loader may serve many modules
            vars(loader).pop("exec_module", None)
        try:
            execute(module)
        except BaseException as error:
            hide_own_frames(error)
            raise
        for trigger in _waiting.pop(module.__name__, ()):
            trigger(sys.modules.get(module.__name__, module))

    loader.exec_module = exec_module


_FINDER = _Finder()
