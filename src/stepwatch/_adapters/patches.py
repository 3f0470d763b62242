"""Replaces parts of a framework, and puts them back."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable

from stepwatch._hints import Any
from stepwatch._recorder import faults, session
from stepwatch._recorder.frames import hide_own_frames
from stepwatch._recorder.hot import Probe, Span
from stepwatch._runfile import ops

Function = Callable[..., Any]
_INHERITED = object()


class Patches:
    def __init__(self) -> None:
        self._undo: list[Callable[[], None]] = []
        self._missing: list[str] = []

    def wrap(self, root: Any, path: str, make: Callable[[Any], Any], loses: str | None) -> bool:
        """Replaces `root.<path>` with `make(original)`.

        In a version that has no such name, the phase `loses` is not measured.
        """
        *parents, name = path.split(".")
        try:
            owner = functools.reduce(getattr, parents, root)
            original = getattr(owner, name)
        except AttributeError:
            if loses:
                self.lose(loses)
            return False
        self.put(owner, name, make(original))
        return True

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

    def probe(
        self,
        root: Any,
        path: str,
        span: Span,
        loses: str | None,
        *,
        enter: int = ops.MOVE,
        leave: int = ops.MOVE,
        describe: Callable[[Any], int] | None = None,
        hidden: bool = False,
    ) -> bool:
        """Times a function or method at the least cost. See `Probe`."""
        return self.wrap(
            root, path, lambda found: Probe(span, found, enter, leave, describe, hidden), loses
        )

    def time(self, root: Any, path: str, span: Span, loses: str | None) -> bool:
        """Times a function with a real function, for callers that inspect or pickle it."""
        return self.wrap(root, path, lambda found: timed(span, found), loses)

    def on_undo(self, undo: Callable[[], None]) -> None:
        self._undo.append(undo)

    def undo(self) -> None:
        while self._undo:
            self._undo.pop()()

    def warn_of_missing(self, module: str) -> None:
        framework = module.partition(".")[0]
        version = str(getattr(sys.modules.get(framework), "__version__", ""))
        session.note("frameworks", **{framework: version})
        if self._missing:
            lost = ", ".join(dict.fromkeys(self._missing))
            self._missing.clear()
            message = f"{framework} {version} differs from the known versions: not measured: {lost}"
            session.note("warning", message=message)
            if faults.strict():
                raise RuntimeError(message)
            faults.warn_once(f"version of {framework}", message)


def wrapper(original: Function) -> Callable[[Function], Function]:
    """Like `functools.wraps`, and keeps the wrapper's frames out of tracebacks."""

    def decorate(replacement: Function) -> Function:
        @functools.wraps(original)
        def call(*args: Any, **kwargs: Any) -> Any:
            try:
                return replacement(*args, **kwargs)
            except BaseException as error:
                hide_own_frames(error)
                raise

        return call

    return decorate


def around(
    before: Callable[[Any], None] | None, after: Callable[[Any], None] | None
) -> Callable[[Function], Function]:
    """Wraps a method so that its instance is shown to two functions, whose faults harm nothing."""

    def tell(listener: Callable[[Any], None] | None, instance: Any) -> None:
        if listener is not None and session.current is not None:
            try:
                listener(instance)
            except Exception as error:
                faults.report(f"{type(instance).__name__} is not fully measured", error)

    def make(method: Function) -> Function:
        @wrapper(method)
        def call(instance: Any, *args: Any, **kwargs: Any) -> Any:
            tell(before, instance)
            try:
                return method(instance, *args, **kwargs)
            finally:
                tell(after, instance)

        return call

    return make


def timed(
    span: Span,
    function: Function,
    enter: int = ops.MOVE,
    leave: int = ops.MOVE,
    describe: Callable[[Any], int] | None = None,
    being_traced: Callable[[], bool] = bool,
) -> Function:
    """What a `Probe` does, as a Python function: a compiler can trace through that."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if being_traced():
            return function(*args, **kwargs)
        entered, value = span.ready(), 0
        if entered:
            value = describe(args[0]) if describe and args else 0
            span.enter(enter, 0, value if enter else 0)
        try:
            result = function(*args, **kwargs)
        except BaseException as error:
            if entered:
                span.leave()
            hide_own_frames(error)
            raise
        if entered:
            span.leave(leave, 0, 0 if enter else value)
        return result

    return call
