"""Runs a call whose role is known, and records it."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType
from typing import Any, NamedTuple

import jax

from stepwatch._adapters import spans
from stepwatch._adapters.jax import pending_updates, pytrees, traced_facts
from stepwatch._adapters.jax.roles import Given, Role
from stepwatch._adapters.stand_ins import Advised, caller
from stepwatch._devices import arrays, waiter
from stepwatch._recorder import bounds, call_sites, names, session
from stepwatch._recorder.frames import PACKAGE_FOLDER
from stepwatch._recorder.hot import core
from stepwatch._runfile import ops, phases

_MOST_HELD = 1 << 12  # elements of an output that the waiting thread may keep alive
_JAX_FOLDER = os.path.dirname(jax.__file__) + os.sep
_SILENT_IN = names.TRAINERS_STEP | names.FORWARD | names.BACKWARD | names.COMPUTE | names.OPTIMIZER
_SILENT_IN |= names.DATA | names.COMPILE | names.CHECKPOINT | names.ENVIRONMENT

# Compute that says nothing of a model: a call whose role is yet unknown, or the work around one.
PLAIN_COMPUTE = names.automatic(phases.COMPUTE, 0, _SILENT_IN)
# Frames in these folders only pass a call on.
plumbing: tuple[str, ...] = (PACKAGE_FOLDER, _JAX_FOLDER)
is_top_level: Callable[[], bool] = getattr(
    sys.modules.get("jax._src.core"), "trace_state_clean", bool
)


@dataclass
class Plan:
    """How a function's calls are recorded."""

    role: Role
    model: int = 0
    training: pending_updates.Learner | None = None  # if it learns
    is_method: bool = False


class RecordedCall(NamedTuple):
    """Where a call was made from, and with what."""

    site: int
    shape: tuple[int, int]  # of its batch
    counts_down: bool | None  # see `bounds.backward_seen`


def is_recorded() -> bool:
    """Whether a call made now is real work, and no part of a trace or of other timed work."""
    return (
        session.current is not None
        and traced_facts.thread.trace is None
        and is_top_level()
        and not core.inside(_SILENT_IN)
    )


def run_model(plan: Plan, given: Given, call: Advised) -> Advised:
    """Records a call that works on a model. Returns its outputs and its `RecordedCall`."""
    role, site, entered, frame = plan.role, 0, False, caller(plumbing)
    shape = 0, 0
    counts_down: bool | None = False
    pending_updates.before_call(role, given)
    # With no batch, between a gradient and its update, it only looks at that gradient.
    if plan.training or role.batch or role.model not in pending_updates.pending():
        site = _site_of(plan, frame)
        shape = role.batch.shape_in(given) if role.batch else (0, 0)
        flags = ops.LEARNS if plan.training else 0
        entered = spans.COMPUTE.enter(ops.FORWARD, *ops.pack_call(plan.model, site, flags, *shape))
    try:
        outputs = yield from call
        if entered:
            follow(role, given, outputs)
            if plan.training:
                counts_down = bounds.backward_seen(frame, site)
                core.mark(ops.BACKWARD, 0, ops.RETURNS_GRADIENTS)
    finally:
        if entered:
            spans.COMPUTE.leave(ops.FORWARD_END)
    return outputs, RecordedCall(site, shape, counts_down)


def run_update(role: Role, given: Given, call: Advised) -> Advised:
    """Records a call that applies a gradient."""
    entered = spans.OPTIMIZER.enter()
    try:
        follow(role, given, (yield from call))
    finally:
        if entered:
            spans.OPTIMIZER.leave()
    pending_updates.after_update(given)


def follow(role: Role, given: Given, outputs: Any) -> None:
    """Books the time until the outputs are computed to the open phase."""
    role.result = role.result or pytrees.getter_of_result(given, outputs)
    result = pytrees.leaf_at(role.result, outputs)
    if hasattr(result, "is_ready") and (wait := arrays.pending(result)):
        if result.size > _MOST_HELD:
            wait = functools.partial(_wait_if_alive, pytrees.reference_to(result))
        waiter.watch(wait)


def _wait_if_alive(reference: pytrees.Reference) -> None:
    reference().block_until_ready()


def _site_of(plan: Plan, frame: FrameType) -> int:
    learns = plan.training is not None
    key = call_sites.key_at(frame, learns)
    site = call_sites.find(key)
    if site is None:
        site = call_sites.add(key, frame, _JAX_FOLDER)
        site.learns = learns
        if batch := plan.role.batch:
            at = batch.position
            site.argument = max(0, at - plan.is_method) if isinstance(at, int) else at
            site.has_tokens = batch.has_tokens
        call_sites.changed()
    return site.number
