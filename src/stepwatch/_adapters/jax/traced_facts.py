"""What a function is seen to do while JAX traces it."""

from __future__ import annotations

import threading
import weakref
from dataclasses import dataclass, replace
from types import MethodType
from typing import Any

from stepwatch._adapters.jax.pytrees import Shape, Shapes
from stepwatch._adapters.stand_ins import Advised

_MOST_VARIANTS = 1024  # of one function's shapes


@dataclass(frozen=True)
class Gradient:
    parameters: Shapes  # what it is taken with respect to
    inputs: Shapes  # the loss function's other arguments
    is_looped: bool = False  # one call takes it many times


@dataclass(slots=True)
class Trace:
    gradients: tuple[Gradient, ...] = ()
    applies_updates: bool = False
    applies_once: bool = False  # outside any loop
    accumulates: int = 1  # steps to an update
    was_made: bool = False  # false if JAX had it cached, and so ran none of the function

    def include(self, inner: Trace, *, is_looped: bool = False) -> None:
        self.gradients += tuple(
            replace(one, is_looped=True) if is_looped else one for one in inner.gradients
        )
        self.applies_updates |= inner.applies_updates
        self.applies_once |= inner.applies_once and not is_looped
        self.accumulates = max(self.accumulates, inner.accumulates)

    @property
    def shows_learning(self) -> bool:
        return bool(self.gradients) or self.applies_updates

    @property
    def calls_to_an_update(self) -> int | None:
        """None if one call may hold many updates."""
        is_looped = any(one.is_looped for one in self.gradients)
        return None if is_looped and not self.applies_once else self.accumulates


class _Tracing(threading.local):
    trace: Trace | None = None  # of the innermost watched call that is under way


thread = _Tracing()


def run(seen: Trace) -> Advised:
    """Runs the call, and notes in `seen` what it shows meanwhile. Returns its outputs."""
    outer, thread.trace = thread.trace, seen
    try:
        return (yield)
    finally:
        thread.trace = outer


def note_tracing() -> None:
    if thread.trace is not None:
        thread.trace.was_made = True


class Memory:
    """What each variant of a function showed, for the calls that find its trace in the cache."""

    def __init__(self) -> None:
        self._of_variant: dict[object, Trace] = {}
        self._latest = Trace()
        self._inputs: set[Shape] = set()  # of its gradients, in all traces

    def complete(self, variant: object, seen: Trace) -> Trace:
        """Returns what a call did, given what it showed: nothing, if its trace was cached."""
        if seen.shows_learning or (seen.was_made and variant not in self._of_variant):
            if len(self._of_variant) >= _MOST_VARIANTS:
                self._of_variant.clear()
                self._inputs.clear()
            self._latest = self._of_variant[variant] = seen
            self._inputs.update(shape for one in seen.gradients for shape in one.inputs)
            return seen
        known = self._of_variant.get(variant, self._latest)
        # The cached trace may be an earlier one, as after an epoch's short last batch.
        gradients = (replace(one, inputs=(*self._inputs,)) for one in known.gradients)
        return replace(known, gradients=tuple(gradients))


_memories: dict[int, Memory] = {}


def memory_of(function: Any) -> Memory:
    """JAX caches a trace by the function, so all that is made from one function shares this."""
    function = function.__func__ if type(function) is MethodType else function
    if (memory := _memories.get(id(function))) is None:
        try:
            weakref.finalize(function, _memories.pop, id(function), None).atexit = False
        except TypeError:
            return Memory()
        memory = _memories[id(function)] = Memory()
    return memory
