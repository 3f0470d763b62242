"""One requested change: it edits the script's calls, and notes where it took hold."""

from __future__ import annotations

import importlib
import inspect
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

from stepwatch._adapters.patches import Patches
from stepwatch._adapters.stand_ins import Advised, original_of
from stepwatch._changes.registry import SETTINGS, Value
from stepwatch._recorder import faults, session, stacks
from stepwatch._recorder.hot_types import stack_from
from stepwatch._runfile.notes import Change, Changes

_MOST_PLACES = 8

AfterImport = Callable[[str, Callable[[Any], None]], None]


class Override:
    def __init__(self, setting: str, value: Value, patches: Patches) -> None:
        self.setting, self.value, self.patches = setting, value, patches
        self._places: list[str] = []
        self._edit = ""  # for the first of them

    def before(
        self, root: Any, path: str, edit: Callable[[CallArguments], None], *names: str
    ) -> None:
        before(self.patches, root, path, edit, *names)

    def made(self, edit: str, where: str | None) -> None:
        """Notes the edit that would do the same by hand. With no line, it goes at the top."""
        if where in self._places or len(self._places) >= _MOST_PLACES:
            return
        self._edit = self._edit if self._places else edit
        self._places += [where] if where else []
        session.note(Changes({self.setting: Change(edit=self._edit, places=[*self._places])}))


def users_line() -> str | None:
    """Returns the innermost line of the user's own that this thread is in."""
    for frame in stack_from(sys._getframe()):
        if stacks.kind_of(frame) == stacks.USERS:
            return f"{os.path.basename(frame[0].co_filename)}:{stacks.line_of(frame)}"
    return None


def is_called_by(module: str) -> bool:
    """Whether a module's code lies between the user's line and this call."""
    for frame in stack_from(sys._getframe()):
        if stacks.kind_of(frame) == stacks.USERS:
            break
        if frame[2].get("__name__") == module:
            return True
    return False


def apply(wanted: dict[str, Value], after_import: AfterImport) -> None:
    """Makes each change when the script imports its framework."""
    patches = Patches()

    def trigger(change: Override, applier: str) -> Callable[[Any], None]:
        def make(module: Any) -> None:
            path, _, function = applier.partition(":")
            with faults.guard(f"{change.setting} is not changed"):
                own = importlib.import_module(f"stepwatch._changes.{path}")
                getattr(own, function)(change, module)

        return make

    # In the table's order: a loader's other settings depend on its workers, so those wrap last.
    for name in reversed(SETTINGS):
        if name in wanted:
            change = Override(name, wanted[name], patches)
            for module, applier in SETTINGS[name].appliers.items():
                after_import(module, trigger(change, applier))


class CallArguments:
    """Arguments by name, whether they were passed by position or by keyword."""

    def __init__(self, names: Sequence[str], args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self.args, self.kwargs = list(args), dict(kwargs)
        self._positions = {name: at for at, name in enumerate(names[: len(args)])}

    def get(self, name: str, default: Any = None) -> Any:
        at = self._positions.get(name)
        return self.kwargs.get(name, default) if at is None else self.args[at]

    def set(self, name: str, value: Any) -> None:
        if name in self._positions:
            self.args[self._positions[name]] = value
        else:
            self.kwargs[name] = value


def before(
    patches: Patches, root: Any, path: str, edit: Callable[[CallArguments], None], *names: str
) -> None:
    """Shows `edit` each call of `root.<path>`. `names` are for a function with no signature."""

    def advice(*args: Any, **kwargs: Any) -> Advised:
        edit(call := CallArguments(known, args, kwargs))
        yield tuple(call.args), call.kwargs

    known = list(names)
    if (function := patches.advise(root, path, advice, None)) and not names:
        known += _positional_names(original_of(function))


def _positional_names(function: Any) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    return [one.name for one in parameters if one.kind <= one.POSITIONAL_OR_KEYWORD]
