"""Transfer, forward, backward, optimizer and checkpoint."""

from __future__ import annotations

import functools
import gc
import weakref
from collections.abc import Callable
from typing import Any

from stepwatch._adapters import spans
from stepwatch._adapters.patches import Function, Patches, timed, wrapper
from stepwatch._runfile import ops, phases


def attach(patches: Patches, torch: Any) -> None:
    patches.probe(
        torch,
        "nn.Module.__call__",
        spans.FORWARD,
        phases.FORWARD,
        enter=ops.FORWARD,
        leave=ops.FORWARD_END,
        describe=module_describer(torch),
    )
    # Below both `backward` and `autograd.grad`, and below all that the compiler looks at.
    if not patches.probe(
        torch, "autograd._engine_run_backward", spans.BACKWARD, None, leave=ops.BACKWARD
    ):
        patches.probe(
            torch, "autograd.backward", spans.BACKWARD, phases.BACKWARD, leave=ops.BACKWARD
        )
    # Hidden, because tensor subclasses and TorchScript compare and read the originals.
    for method in ("to", "cuda", "xpu"):
        patches.probe(torch, f"Tensor.{method}", spans.TRANSFER, None, hidden=True)
    for block in ("no_grad", "inference_mode"):
        mark = spans.MARK_IN_LOOP
        patches.probe(torch, f"{block}.__enter__", mark, None, leave=ops.GRAD_OFF, hidden=True)
        patches.probe(torch, f"{block}.__exit__", mark, None, leave=ops.GRAD_ON, hidden=True)
    _attach_optimizers(patches, torch)
    if patches.time(torch, "serialization.save", spans.CHECKPOINT, phases.CHECKPOINT):
        patches.put(torch, "save", torch.serialization.save)


def attach_safetensors(patches: Patches, module: Any) -> None:
    patches.time(module, "save_file", spans.CHECKPOINT, None)


def module_describer(torch: Any) -> Callable[[Any], int]:
    grad_enabled = torch.is_grad_enabled

    def describe(module: Any) -> int:
        mode = ops.TRAIN_MODE if getattr(module, "training", True) else 0
        return (id(module) & 0xFFFFFFFF) << 2 | mode | (ops.WITH_GRAD if grad_enabled() else 0)

    return describe


def tracing_check(torch: Any) -> Callable[[], bool]:
    """`is_compiling` won't do: it is also true in other threads."""
    check: Callable[[], bool] = getattr(torch.compiler, "is_dynamo_compiling", bool)
    return check


def _identity(optimizer: object) -> int:
    return id(optimizer) & 0xFFFFFFFF


def _attach_optimizers(patches: Patches, torch: Any) -> None:
    being_traced = tracing_check(torch)
    done: weakref.WeakSet[type] = weakref.WeakSet()

    def time_step(step: Function) -> Function:
        return timed(spans.OPTIMIZER, step, ops.MOVE, ops.UPDATE, _identity, being_traced)

    def time_class(kind: type) -> None:
        if kind not in done:
            done.add(kind)
            patches.wrap(kind, "step", time_step, None)

    def on_new_optimizer(prepare: Function) -> Function:
        @wrapper(prepare)
        def prepare_and_time(optimizer: Any) -> None:
            prepare(optimizer)
            time_class(type(optimizer))

        return prepare_and_time

    if patches.wrap(
        torch, "optim.Optimizer._patch_step_function", on_new_optimizer, phases.OPTIMIZER
    ):
        base = torch.optim.Optimizer
        in_use = [kind for kind in _subclasses(base) if hasattr(vars(kind).get("step"), "hooked")]
        for kind in in_use:
            time_class(kind)
        if in_use:
            _attach_to_living(patches, base, being_traced)

    def time_around(leave: int) -> Callable[[Function], Function]:
        return lambda found: timed(spans.AROUND_OPTIMIZER, found, 0, leave, None, being_traced)

    patches.wrap(torch, "optim.Optimizer.zero_grad", time_around(ops.MOVE), None)
    patches.wrap(torch, "amp.GradScaler.step", time_around(ops.MOVE), None)
    patches.wrap(torch, "amp.GradScaler.update", time_around(ops.ROUND), None)


def _attach_to_living(patches: Patches, base: type, being_traced: Callable[[], bool]) -> None:
    """A scheduler that was made before we attached holds on to its optimizer's bare step."""
    for found in gc.get_objects():
        if issubclass(type(found), base) and "step" in vars(found):
            patches.put(found, "step", _timed_bound_step(found, being_traced))


def _timed_bound_step(optimizer: Any, being_traced: Callable[[], bool]) -> Function:
    step, identity = optimizer.step, _identity(optimizer)
    call = timed(
        spans.OPTIMIZER, lambda _, *a, **k: step(*a, **k), 0, ops.UPDATE, int, being_traced
    )
    return wrapper(step)(functools.partial(call, identity))


def _subclasses(kind: type) -> list[type]:
    return [found for child in kind.__subclasses__() for found in (child, *_subclasses(child))]
