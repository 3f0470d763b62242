"""The one way to wrap a framework's function: a `Probe`, with an advice if it needs Python.

An advice is given the call's arguments. It may be a generator, which yields where the function
runs. The function's frame is never below one of ours, and no fault of ours gets out.
"""

from __future__ import annotations

import contextlib
import operator
import sys
from collections.abc import Callable, Generator
from types import FrameType

from stepwatch._hints import Any
from stepwatch._recorder import hot
from stepwatch._recorder.frames import PACKAGE_FOLDER
from stepwatch._recorder.hot import Probe, Span, core
from stepwatch._recorder.hot_types import Advice, Describer
from stepwatch._runfile import ops

Function = Callable[..., Any]
Advised = Generator[Any, Any, Any]


def stand_in(
    function: Function,
    advice: Advice | None = None,
    *,
    span: Span | None = None,
    enter: int = ops.MOVE,
    leave: int = ops.MOVE,
    describe: Describer | None = None,
    hidden: bool = False,
    place: tuple[Any, str] | None = None,
    own: dict[str, Any] | None = None,
) -> Probe:
    """Returns a probe whose pickle loads where stepwatch is not installed.

    `place` is the class or module that will hold it, and its name there.
    """

    def reduce(protocol: int = 0) -> tuple[Any, ...]:
        if place is not None and isinstance(place[0], type):
            return getattr, place
        if place is not None and isinstance(place[0], type(sys)):
            import pkgutil

            return pkgutil.resolve_name, (f"{place[0].__name__}:{place[1]}",)
        return operator.getitem, ((function,), 0)

    own = {"__reduce_ex__": reduce, "stepwatch_original": function, **(own or {})}
    if place is not None and isinstance(place[0], type(sys)):
        # cloudpickle copies a function's code and globals, unless its module has it by its name.
        own["__module__"] = place[0].__name__
    probe = Probe(core, function, span, enter, leave, describe, hidden, own)
    hot.advise(probe, advice)
    return probe


def original_of(function: Any) -> Any:
    return function.stepwatch_original if type(function) is Probe else function


def caller(passing_on: tuple[str, ...] = (PACKAGE_FOLDER,)) -> FrameType:
    """Returns the frame that made the call, past the code in some folders."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(passing_on):
        frame = frame.f_back
    return frame


def within(
    span: Span, enter: tuple[int, ...] = (), leave: tuple[int, ...] = (), asked: Any = None
) -> Advised:
    """For `yield from`: runs the call inside a span, whose last mark is made only on success."""
    entered, mark = span.enter(*enter), tuple[int, ...]()
    try:
        result, mark = (yield asked), leave
    finally:
        if entered:
            span.leave(*mark)
    return result


def instead_of(outer: Span, span: Span) -> Advice:
    """Returns an advice that leaves `outer`, if that is open, for as long as `span` is."""

    def advice(*_: Any, **__: Any) -> Advised:
        was_open = outer.leave()
        try:
            yield from within(span)
        finally:
            if was_open:
                outer.enter()

    return advice


def after(listener: Callable[[Any], object]) -> Advice:
    """Returns an advice that shows a method's instance to `listener`, however the call ends."""

    def advice(instance: Any, /, *_: Any, **__: Any) -> Advised:
        with contextlib.suppress(hot.CallFailed):
            yield
        listener(instance)

    return advice
