"""Learns a function's role from its first call, and has the later calls recorded by that."""

from __future__ import annotations

import contextlib
import functools
from enum import Enum
from types import FunctionType
from typing import Any

from stepwatch._adapters.jax import (
    costs,
    known_calls,
    pending_updates,
    pytrees,
    roles,
    traced_facts,
    xla_compiles,
)
from stepwatch._adapters.jax.known_calls import Plan, RecordedCall
from stepwatch._adapters.jax.roles import Call, Given, Kind, Role
from stepwatch._adapters.jax.steady import SteadyStage, SteadyStep
from stepwatch._adapters.jax.traced_facts import Trace
from stepwatch._adapters.stand_ins import Advised
from stepwatch._recorder import compiles, identities
from stepwatch._recorder.hot import Replayer, core

_VALUED_FLAGS = (bool, str, Enum)
_FLAGS = (*_VALUED_FLAGS, type(None))
_MOST_VARIANTS = 64


class Watcher:
    """Watches one function. Each variant of it has a role: `step(train=False)` is other code."""

    def __init__(self, function: Any, *, is_loop: bool = False, is_mapped: bool = False) -> None:
        self._memory = traced_facts.memory_of(function)
        self._is_loop, self._is_mapped = is_loop, is_mapped
        while isinstance(function, functools.partial):
            function = function.func
        self._name = str(getattr(function, "__qualname__", type(function).__name__))
        self._plans: dict[object, Plan] = {}
        self.works_on_a_model = self._was_traced = False
        self._function_name = str(getattr(function, "__name__", self._name))
        parameters = getattr(getattr(function, "__code__", None), "co_varnames", ())
        self._parameters: tuple[str, ...] = parameters
        self.is_method = isinstance(function, FunctionType) and parameters[:1] == ("self",)
        self.static: tuple[int | str, ...] = ()  # the arguments whose values are compiled in

    def replayer(self) -> Replayer:
        return Replayer(core, self.advice, frames=1)

    def advice(self, /, *args: Any, **kwargs: Any) -> Advised | None:
        """For a function that JAX traces."""
        return self._advise((args, kwargs), SteadyStep)

    def advice_for_a_stage(self, stage: Any, /, *args: Any, **kwargs: Any) -> Advised | None:
        """For the `__call__` of what was compiled from it ahead of time."""
        return self._advise((args, kwargs), SteadyStage)

    def _advise(self, given: Given, steady: type[SteadyStep]) -> Advised | None:
        if not known_calls.is_recorded():
            return self.observe(*given[0], **given[1])
        plan = self._plans.get(_variant_of(given))
        if plan is None or plan.role.models_known != len(roles.models()):
            return self._call_anew(given)
        return None if plan.role.kind is Kind.HELPER else self._record(plan, given, steady=steady)

    def call_eagerly(self, given: Given, trace: Trace) -> Advised:
        """The same for a function that runs op by op, and is known to do what `trace` says."""
        plan = self._plan_for(roles.role_of_eager_call(Call(given, None), trace), given)
        return self._record(plan, given, is_eager=True)

    def observe(self, /, *args: Any, **kwargs: Any) -> Advised:
        """Leaves no record, and tells the enclosing trace what the call does."""
        seen, outer = Trace(), traced_facts.thread.trace
        outputs = yield from traced_facts.run(seen)
        trace = self._memory.complete(_variant_of((args, kwargs)), seen)
        if outer is not None:
            outer.include(trace, is_looped=self._is_loop)
        return outputs

    def _call_anew(self, given: Given) -> Advised:
        """The call must show its role, so its records follow it. Its work has barely begun."""
        seen, entered = Trace(), known_calls.PLAIN_COMPUTE.enter()
        costs.of_the_run().forget_others()
        try:
            outputs = yield from traced_facts.run(seen)
        finally:
            if entered:
                known_calls.PLAIN_COMPUTE.leave()
        recording = self._record(self._learn(given, outputs, seen), given)
        self._was_traced = seen.was_made
        with contextlib.suppress(StopIteration):
            next(recording)
            recording.send(outputs)

    def _record(
        self,
        plan: Plan,
        given: Given,
        *,
        is_eager: bool = False,
        steady: type[SteadyStep] | None = None,
    ) -> Advised:
        seen, was_pending = Trace(), bool(pending_updates.pending())
        if plan.role.kind is Kind.UPDATE:
            yield from known_calls.run_update(plan.role, given, traced_facts.run(seen))
        elif plan.role.kind is not Kind.HELPER:
            outputs, place = yield from known_calls.run_model(plan, given, traced_facts.run(seen))
            if is_eager:
                if plan.training:
                    pending_updates.after_call(plan.training, plan.role, place.site, given, outputs)
                return
            self._conclude(plan, place.site, given, outputs, seen)
            if steady and not (was_pending or seen.was_made or seen.shows_learning):
                self._repeat(steady, plan, place, given)

    def _repeat(
        self, steady: type[SteadyStep], plan: Plan, place: RecordedCall, given: Given
    ) -> None:
        # A flag's value would have to be compared, and another one is other code.
        kinds = map(type, (*given[0], *given[1].values()))
        if plan.role.kind is not Kind.STEP or any(issubclass(one, _VALUED_FLAGS) for one in kinds):
            return
        if place.counts_down is not False and (plan.role.calls_to_an_update or 1) == 1:
            step = steady(plan, place, given, self._name, self._conclude)
            is_counted = bool(place.counts_down)
            core.repeat(begin=step.begin, end=step.end, fail=step.fail, counts_down=is_counted)

    def _conclude(self, plan: Plan, site: int, given: Given, outputs: Any, seen: Trace) -> None:
        if seen.shows_learning:  # traced again, perhaps for another model
            plan = self._learn(given, outputs, seen)
        if plan.training:
            pending_updates.after_call(plan.training, plan.role, site, given, outputs)
            costs.of_the_run().called(self._name, self._was_traced or seen.was_made)
            self._was_traced = False

    def _learn(self, given: Given, outputs: Any, seen: Trace) -> Plan:
        variant, trace = _variant_of(given), Trace()
        if seen.was_made:
            compiles.traced_with(self._function_name, self._traced_as(given))
        trace.include(self._memory.complete(variant, seen), is_looped=self._is_loop)
        plan = self._plan_for(roles.role_of(Call(given, outputs, self._is_mapped), trace), given)
        if len(self._plans) >= _MOST_VARIANTS:
            self._plans.clear()
        self._plans[variant] = plan
        self.works_on_a_model |= plan.role.kind is not Kind.HELPER
        return plan

    def _traced_as(self, given: Given) -> compiles.Arguments:
        found: dict[str, tuple[str, object]] = {}
        for at, value in Call(given, None).arguments.items():
            name = dict[object, str](enumerate(self._parameters)).get(at, str(at))
            if at in self.static or name in self.static:
                found[name] = compiles.VALUE, hash(value)
            else:
                found[name] = (
                    compiles.SHAPE,
                    [one.shape for one in pytrees.arrays_in(value) if one.shape],
                )
        return found

    def _plan_for(self, role: Role, given: Given) -> Plan:
        xla_compiles.note_flags()
        if role.kind not in (Kind.STEP, Kind.GRADIENT):
            return Plan(role, identities.number_of(self._memory), None, self.is_method)
        known = self._plans.get(_variant_of(given))
        training = pending_updates.training_of(
            self._name, role, given, known.training if known else None
        )
        return Plan(role, training.optimizer, training, self.is_method)


def _variant_of(given: Given) -> object:
    args, kwargs = given
    values = (*args, *kwargs.values()) if kwargs else args
    return (*kwargs, *[value if issubclass(type(value), _FLAGS) else ... for value in values])
