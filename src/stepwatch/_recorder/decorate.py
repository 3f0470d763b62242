"""A phase as a decorator, for every kind of function."""

from __future__ import annotations

import functools
from collections.abc import Callable, Generator

from stepwatch._hints import Any
from stepwatch._recorder.hot import phase


def decorate(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    import inspect

    if isinstance(function, (staticmethod, classmethod)):
        return type(function)(decorate(name, function.__func__))
    if not callable(function) or inspect.isasyncgenfunction(function):
        raise TypeError(f"phase({name!r}) can't decorate {function!r}: use it as a `with` block")

    # By name at each call: a compiler can trace that, and can't trace a span.
    def call(*args: Any, **kwargs: Any) -> Any:
        with phase(name):
            return function(*args, **kwargs)

    async def call_and_await(*args: Any, **kwargs: Any) -> Any:
        with phase(name):
            return await function(*args, **kwargs)

    def generate(*args: Any, **kwargs: Any) -> Any:
        return (yield from _timed_between_yields(name, function(*args, **kwargs)))

    if inspect.iscoroutinefunction(function):
        return functools.wraps(function)(call_and_await)
    return functools.wraps(function)(generate if inspect.isgeneratorfunction(function) else call)


def _timed_between_yields(
    name: str, generator: Generator[Any, Any, Any]
) -> Generator[Any, Any, Any]:
    """The time that the consumer takes between two items is not the generator's."""
    resume: Callable[[Any], Any] = generator.send
    message = None
    while True:
        try:
            with phase(name):
                item = resume(message)
        except StopIteration as stop:
            return stop.value
        try:
            resume, message = generator.send, (yield item)
        except GeneratorExit:
            generator.close()
            raise
        except BaseException as error:
            resume, message = generator.throw, error
