"""Marks updates, also where a gradient and its update come in separate calls."""

from __future__ import annotations

import threading
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from stepwatch._adapters.jax import pytrees
from stepwatch._adapters.jax.pytrees import Reference, Shapes
from stepwatch._adapters.jax.roles import Kind, Role
from stepwatch._recorder import identities, run_state
from stepwatch._recorder.hot import core
from stepwatch._runfile import ops

_HABIT = 2  # calls in a row that an unseen update followed, after which one is expected


@dataclass(eq=False)
class Learner:
    """One function's training of one model. JAX has no object that is the optimizer."""

    optimizer: int = field(default_factory=identities.fresh)
    steps: int = 0
    latest: Reference = pytrees.gone  # a parameter that its last step gave back
    unseen_updates: Counter[int] = field(default_factory=Counter)  # in a row, by site

    structure: object = None  # of its arguments, with all that is static in them
    calls_to_an_update: int | None = 1

    def update(self) -> None:
        if self.calls_to_an_update is not None:
            core.mark(ops.UPDATE, 0, self.optimizer)


@dataclass
class _Unapplied:
    """A gradient that no update is known to have followed."""

    training: Learner
    site: int
    given: Reference  # a parameter that it was taken at
    returned: Reference  # the output of the same shape
    is_counted: bool  # its update was marked out of replay


class _Learning(threading.local):
    def __init__(self) -> None:
        self.trainings: dict[tuple[str, Shapes], Learner] = {}
        self.unapplied: dict[Shapes, _Unapplied] = {}


def training_of(function: str, role: Role, given: Any, so_far: Learner | None) -> Learner:
    """Returns the training that a newly traced function goes on with, or else starts.

    `so_far` is the one that this very function has been part of.
    """
    key, structure = (function, role.model), pytrees.structure_of(given)
    trainings = run_state.part(_Learning).trainings
    training = trainings.setdefault(key, Learner())
    has_begun = training.steps > _HABIT and training.latest is not pytrees.gone
    only_shapes_differ = training is so_far and training.structure == structure
    goes_on = any(array is training.latest() for array in pytrees.arrays_in(given))
    if has_begun and not (only_shapes_differ or goes_on):
        training = trainings[key] = Learner()
    training.structure, training.calls_to_an_update = structure, role.calls_to_an_update
    return training


def pending() -> dict[Shapes, _Unapplied]:
    """Returns this thread's gradients that wait for their update, by model."""
    return run_state.part(_Learning).unapplied


def before_call(role: Role, given: Any) -> None:
    """Marks the update since the last gradient, if the parameters show that there was one."""
    unapplied = pending()
    last = unapplied.get(role.model)
    if last is None:
        return
    parameter, old = pytrees.leaf_at(role.given_parameter, given), last.given()
    came_back = parameter is not None and parameter is last.returned()
    if role.kind is Kind.FORWARD:  # it may be given other parameters, such as an average
        was_updated = old is None or (came_back and role.batch is not None)
    else:
        was_updated = parameter is not old
        if came_back and role.kind is Kind.GRADIENT:
            role.kind = Kind.STEP
    if was_updated:
        del unapplied[role.model]
        last.training.unseen_updates[last.site] += 1
        if not last.is_counted:
            last.training.update()
    elif role.kind is not Kind.FORWARD:
        last.training.unseen_updates[last.site] = 0


def after_call(training: Learner, role: Role, site: int, given: Any, outputs: Any) -> None:
    """Marks the update of a call that took a gradient, or else notes that one is pending."""
    training.steps += 1
    returned = pytrees.reference_to(pytrees.leaf_at(role.returned_parameter, outputs))
    if role.kind is Kind.STEP:
        training.latest = returned
        if training.steps % (role.calls_to_an_update or 1) == 0:
            training.update()
        return
    # An update by hand shows only at the next call, so one that always follows is marked now.
    is_counted = training.unseen_updates[site] >= _HABIT
    if is_counted:
        training.update()
    taken_at = pytrees.reference_to(pytrees.leaf_at(role.given_parameter, given))
    pending()[role.model] = _Unapplied(training, site, taken_at, returned, is_counted)


def after_update(given: Any) -> None:
    """Marks an update if the call had the very parameters of a gradient: a sum of those hasn't."""
    if unapplied := pending():
        held = set(map(id, pytrees.arrays_in(given)))
        for model, last in list(unapplied.items()):
            if id(last.given()) in held:
                del unapplied[model]
                if not last.is_counted:
                    last.training.update()
