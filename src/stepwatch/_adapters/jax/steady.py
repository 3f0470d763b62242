"""What is left to do in Python for a training step whose records a `Replayer` repeats."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from stepwatch._adapters import spans
from stepwatch._adapters.jax import costs, known_calls, pending_updates, pytrees, traced_facts
from stepwatch._adapters.jax.known_calls import Plan, RecordedCall
from stepwatch._adapters.jax.roles import Given
from stepwatch._adapters.jax.traced_facts import Trace
from stepwatch._devices import waiter
from stepwatch._recorder.hot import core
from stepwatch._runfile import ops

# Given the plan, the site, the arguments, the outputs and what the call showed.
Conclusion = Callable[[Plan, int, Given, Any, Trace], None]

_NO_CALL: Given = (), {}


class SteadyStep:
    """Its methods call few others: between steps, each call in Python takes a microsecond."""

    def __init__(
        self, plan: Plan, place: RecordedCall, given: Given, name: str, conclude: Conclusion
    ) -> None:
        assert plan.training is not None
        self._plan, self._training, self._batch = plan, plan.training, plan.role.batch
        self._place, self._name, self._conclude = place, name, conclude
        self._kinds, self._keywords = [*map(type, given[0])], _kinds_in(given[1])
        self._lead = self._batch.lead if self._batch else None
        self._lead_shape = getattr(pytrees.leaf_at(self._lead, given), "shape", None)
        self._pending, self._calls = pending_updates.pending(), costs.of_the_run().calls
        self._waiter = waiter.if_started()
        self._given, self._seen = _NO_CALL, Trace()

    def begin(self, /, *args: Any, **kwargs: Any) -> bool:
        given, thread = (args, kwargs), traced_facts.thread
        if self._pending or thread.trace is not None or [*map(type, args)] != self._kinds:
            return False
        if (kwargs or self._keywords) and _kinds_in(kwargs) != self._keywords:
            return False
        if not known_calls.is_top_level():
            return False
        try:
            if self._lead and self._lead(given).shape != self._lead_shape:
                return False
        except Exception:  # another tree, whose containers may raise anything
            return False
        batch = self._batch
        if batch and batch.may_be_sampled and not batch.is_as_before(given, self._place.shape):
            return False
        self._given, thread.trace = given, self._seen
        return True

    def end(self, outputs: Any) -> bool:
        given, seen = self._given, self._seen
        self._given, traced_facts.thread.trace = _NO_CALL, None
        if not (self._waiter and self._waiter.skips()):
            known_calls.follow(self._plan.role, given, outputs)
        if seen.was_made or seen.gradients or seen.applies_updates:  # traced anew
            core.mark(ops.BACKWARD, 0, ops.RETURNS_GRADIENTS)
            spans.COMPUTE.leave(ops.FORWARD_END)
            self._conclude(self._plan, self._place.site, given, outputs, seen)
            return True
        returned = pytrees.leaf_at(self._plan.role.returned_parameter, outputs)
        self._training.steps += 1
        self._training.latest = pytrees.reference_to(returned)
        self._calls[self._name] += 1
        return False

    def fail(self) -> None:
        self._given, self._seen, traced_facts.thread.trace = _NO_CALL, Trace(), None


class SteadyStage(SteadyStep):
    """The same for a method's call, whose first argument is the compiled function itself."""

    def begin(self, /, *args: Any, **kwargs: Any) -> bool:
        return super().begin(*args[1:], **kwargs)


def _kinds_in(kwargs: dict[str, Any]) -> dict[str, type]:
    return {name: type(value) for name, value in kwargs.items()}
