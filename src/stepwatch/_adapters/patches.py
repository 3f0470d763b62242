"""Replaces parts of a framework, and puts them back."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable

from stepwatch._adapters.stand_ins import stand_in
from stepwatch._hints import Any
from stepwatch._recorder import faults, session
from stepwatch._recorder.hot import Probe, Span
from stepwatch._recorder.hot_types import Advice
from stepwatch._runfile import notes

_INHERITED = object()


class Patches:
    def __init__(self) -> None:
        self._undo: list[Callable[[], None]] = []
        self._missing: list[str] = []

    def advise(self, root: Any, path: str, advice: Advice, loses: str | None) -> Probe | None:
        """Puts `root.<path>` under an advice. See `stand_ins`.

        In a version that has no such name, the phase `loses` is not measured.
        """
        return self._stand_in(root, path, loses, advice=advice)

    def time(
        self, root: Any, path: str, span: Span | None, loses: str | None, **marks: Any
    ) -> Probe | None:
        """Runs `root.<path>` inside a span. `marks` are arguments of `stand_in`."""
        return self._stand_in(root, path, loses, span=span, **marks)

    def _stand_in(self, root: Any, path: str, loses: str | None, **options: Any) -> Probe | None:
        if not (found := self._find(root, path, loses)):
            return None
        owner, name, original = found
        self.put(owner, name, probe := stand_in(original, place=(owner, name), **options))
        return probe

    def wrap(self, root: Any, path: str, make: Callable[[Any], Any], loses: str | None) -> bool:
        """Replaces `root.<path>` with `make(original)`, unguarded: for changing what a job does."""
        if found := self._find(root, path, loses):
            self.put(found[0], found[1], make(found[2]))
        return found is not None

    def _find(self, root: Any, path: str, loses: str | None) -> tuple[Any, str, Any] | None:
        *parents, name = path.split(".")
        try:
            owner = functools.reduce(getattr, parents, root)
            return owner, name, getattr(owner, name)
        except AttributeError:
            if loses:
                self.lose(loses)
            return None

    def lose(self, what: str) -> None:
        self._missing.append(what)

    def put(self, owner: Any, name: str, replacement: Any) -> None:
        before = vars(owner).get(name, _INHERITED)
        setattr(owner, name, replacement)

        def undo() -> None:
            if vars(owner).get(name) is not replacement:
                return  # somebody has wrapped ours in turn; with no run, ours only passes through
            if before is _INHERITED:
                delattr(owner, name)
            else:
                setattr(owner, name, before)

        self._undo.append(undo)

    def on_undo(self, undo: Callable[[], None]) -> None:
        self._undo.append(undo)

    def undo(self) -> None:
        while self._undo:
            self._undo.pop()()

    def warn_of_missing(self, module: str) -> None:
        framework = module.partition(".")[0]
        version = str(getattr(sys.modules.get(framework), "__version__", ""))
        session.note(notes.Frameworks({framework: version}))
        if self._missing:
            lost = ", ".join(dict.fromkeys(self._missing))
            self._missing.clear()
            message = f"{framework} {version} differs from the known versions: not measured: {lost}"
            session.note(notes.Warning(message=message))
            if faults.strict():
                raise RuntimeError(message)
            faults.warn_once(f"version of {framework}", message)
