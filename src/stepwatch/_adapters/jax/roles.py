"""What a call does with a model's parameters. What it is for is decided in `_analysis/loop`.

Parameters are whatever a gradient was taken with respect to, and are known again by their shapes.
"""

from __future__ import annotations

import enum
import functools
from dataclasses import dataclass, field
from typing import Any

from stepwatch._adapters.jax import batches, pytrees
from stepwatch._adapters.jax.batches import Arguments, Batch, Position
from stepwatch._adapters.jax.pytrees import Getter, Shapes
from stepwatch._adapters.jax.traced_facts import Trace
from stepwatch._recorder import run_state

Given = tuple[tuple[Any, ...], dict[str, Any]]  # a call's `args` and `kwargs`


class Kind(enum.Enum):
    STEP = enum.auto()  # takes a gradient and applies it
    GRADIENT = enum.auto()  # takes one, and gives back either that or new parameters
    UPDATE = enum.auto()  # is given parameters and more of their shape, and gives them back
    FORWARD = enum.auto()  # is given parameters, and takes no gradient
    HELPER = enum.auto()  # is given none, or only hands them back


class _Models(list[Shapes]):
    """The shapes of each one's parameters."""


def models() -> list[Shapes]:
    return run_state.part(_Models)


@dataclass
class Role:
    """Its getters take what a call is given, or else its outputs."""

    kind: Kind
    model: Shapes = ()
    batch: Batch | None = None
    given_parameter: Getter | None = None
    returned_parameter: Getter | None = None
    result: Getter | None = None  # the output to wait for
    calls_to_an_update: int | None = 1
    models_known: int = field(default_factory=lambda: len(models()))


@dataclass
class Call:
    given: Given
    outputs: Any
    has_device_axis: bool = False

    @property
    def arguments(self) -> Arguments:
        args, kwargs = self.given
        return dict((*enumerate(args), *kwargs.items()))


def role_of(call: Call, trace: Trace) -> Role:
    """Returns the role of a call that is over."""
    returned = pytrees.arrays_in(call.outputs)
    taken = _trained_by(call, trace)
    trained = [model for model in taken if pytrees.copies_in(returned, model)]
    if trained:
        # More than one copy is an optimizer's moments.
        applies = trace.applies_updates or pytrees.copies_in(returned, trained[0]) > 1
        return _role(Kind.STEP if applies else Kind.GRADIENT, call, trained, trace)
    if trace.gradients and trace.applies_updates:  # parameters that it makes or reshapes itself
        return Role(Kind.STEP, calls_to_an_update=trace.calls_to_an_update)
    return _role_without_learning(call, trace)


def role_of_eager_call(call: Call, trace: Trace) -> Role:
    """Returns the role of a call that has not run yet."""
    if trained := _trained_by(call, trace):
        return _role(Kind.GRADIENT, call, trained, trace)
    return _role_without_learning(call, trace)


def _role_without_learning(call: Call, trace: Trace) -> Role:
    taken = _known_in(call)
    if not taken:
        return Role(Kind.HELPER)
    role = _role(Kind.FORWARD, call, taken, Trace())
    if pytrees.copies_in(pytrees.arrays_in(call.outputs), role.model):
        if trace.applies_updates or len(_carriers(call, role.model)) > 1:
            role.kind = Kind.UPDATE
        elif role.batch is None:  # with a batch, it is a state whose metrics were brought on
            return Role(Kind.HELPER)
    return role


def _trained_by(call: Call, trace: Trace) -> list[Shapes]:
    """Returns the parameters among a call's arguments that it takes a gradient for."""
    given = pytrees.arrays_in(call.given)
    found = [held for one in trace.gradients if (held := _as_held(one.parameters, given))]
    # Beside a model's parameters, a lone array is its input: a saliency map, or an attack.
    if any(len(model) > 1 for model in (*found, *_known_in(call))):
        found = [model for model in found if len(model) > 1]
    return found


def _as_held(parameters: Shapes, given: list[Any]) -> Shapes | None:
    """Returns the parameters' shapes as the caller has them, which `pmap` or `vmap` may stack."""
    stacks = sorted({array.shape[:1] for array in given})
    for axis in ((), *stacks) if parameters else ():
        stacked = tuple(axis + shape for shape in parameters)
        if pytrees.copies_in(given, stacked):
            return stacked
    return None


def _known_in(call: Call) -> list[Shapes]:
    given = pytrees.arrays_in(call.given)
    return [model for model in models() if pytrees.copies_in(given, model)]


def _carriers(call: Call, model: Shapes) -> list[Position]:
    """Returns the arguments that hold the parameters whole, or else those that hold a part."""
    held = {at: pytrees.arrays_in(value) for at, value in call.arguments.items()}
    whole = [at for at, arrays in held.items() if pytrees.copies_in(arrays, model)]
    return whole or [
        at for at, arrays in held.items() if arrays and all(one.shape in model for one in arrays)
    ]


def _role(kind: Kind, call: Call, taken: list[Shapes], trace: Trace) -> Role:
    if kind in (Kind.STEP, Kind.GRADIENT):
        for model in taken:
            # Replicated parameters are often evaluated as one copy.
            forms = [model, tuple(shape[1:] for shape in model)][: 1 + call.has_device_axis]
            models().extend([form for form in forms if form not in models()])
    model, given = max(taken, key=len), call.given
    state = {at for one in taken for at in _carriers(call, one)}
    others = {
        at: value
        for at, value in call.arguments.items()
        if at not in state and not _comes_back(value, call.outputs)
    }
    # Equinox passes all arrays in one list, so only the loss's own arguments tell the batch.
    inputs = {shape for one in trace.gradients for shape in one.inputs}.difference(*taken)
    mixed_in: Arguments = {None: [one for one in pytrees.arrays_in(given) if one.shape in inputs]}
    find = functools.partial(batches.find, given, trace.gradients, call.has_device_axis)
    return Role(
        kind,
        model,
        find(others) or find(mixed_in),
        _parameter_in(given, [call.arguments[at] for at in _carriers(call, model)], model),
        _parameter_in(call.outputs, call.outputs, model),
        calls_to_an_update=trace.calls_to_an_update,
    )


def _comes_back(value: Any, outputs: Any) -> bool:
    """Whether an argument is a container of further state, as an optimizer's or a metric's is."""
    shapes = pytrees.shapes_in(value)
    return len(shapes) > 1 and pytrees.copies_in(pytrees.arrays_in(outputs), shapes) > 0


def _parameter_in(tree: Any, part: Any, model: Shapes) -> Getter | None:
    """Returns a getter of one array that stands for all the parameters."""
    shape = pytrees.largest(model)
    array = next((one for one in pytrees.arrays_in(part) if one.shape == shape), None)
    return None if array is None else pytrees.getter_of(tree, array)
