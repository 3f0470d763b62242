"""Changes to how PyTorch computes: the model, its precision, its threads and its optimizer."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from stepwatch._changes.change import CallArguments, Override, is_called_by, users_line
from stepwatch._recorder import hot
from stepwatch._runfile import ops

FUSABLE = ("Adam", "AdamW", "SGD", "Adagrad")


def _find_models(
    torch: Any, found: Callable[[Any, str | None], None], done: Callable[[], object] = bool
) -> None:
    """Finds each outermost module with weights that is called before the first backward pass.

    `found` gets each before its first call, with the line of that call.
    """
    within: set[int] = set()

    def look(module: Any, _: Any) -> None:
        if id(module) not in within and next(module.parameters(), None) is not None:
            within.update(map(id, module.modules()))
            found(module, users_line())

    def at_backward(op: int, subject: int, value: int) -> None:
        if op == ops.BACKWARD:
            hot.unobserve(at_backward)
            hook.remove()
            done()

    hook = torch.nn.modules.module.register_module_forward_pre_hook(look)
    hot.observe(at_backward)


def channels_last(change: Override, torch: Any) -> None:
    def found(module: Any, where: str | None) -> None:
        if any(isinstance(layer, torch.nn.Conv2d) for layer in module.modules()):
            module.to(memory_format=torch.channels_last)
            change.made("model.to(memory_format=torch.channels_last)  # before the loop", where)

    _find_models(torch, found)


def compile_models(change: Override, torch: Any) -> None:
    """Compiles each model from the second step on, or it would trace the hook that finds them."""
    models: list[tuple[Any, str | None]] = []

    def compile_all() -> None:
        for module, where in models:
            if not any(hasattr(layer, "_orig_mod") for layer in module.modules()):
                module.compile()
                change.made("model.compile()  # before the loop", where)
        models.clear()

    _find_models(torch, lambda *model: models.append(model), compile_all)


def tf32(change: Override, torch: Any) -> None:
    torch.set_float32_matmul_precision("high")
    change.made('torch.set_float32_matmul_precision("high")', None)


def autocast(change: Override, torch: Any) -> None:
    """Runs each model under autocast, and casts its outputs back for the code that follows."""
    if change.value is False:
        _no_autocast(change, torch)
        return
    devices: dict[int, str] = {}
    kept = []  # so that no other module comes to have the same id

    def found(module: Any, where: str | None) -> None:
        kept.append(module)
        devices[id(module)] = device = next(module.parameters()).device.type
        block = f'with torch.autocast("{device}", torch.bfloat16):'
        change.made(f"{block} output = model(...).float()", where)

    def as_float(value: Any) -> Any:
        is_short = isinstance(value, torch.Tensor) and value.dtype == torch.bfloat16
        return value.float() if is_short else value

    def make(call: Any) -> Any:
        @functools.wraps(call)
        def with_autocast(module: Any, *args: Any, **kwargs: Any) -> Any:
            if id(module) not in devices:
                return call(module, *args, **kwargs)
            with torch.autocast(devices[id(module)], torch.bfloat16):
                return torch.utils._pytree.tree_map(as_float, call(module, *args, **kwargs))

        return with_autocast

    change.patches.wrap(torch, "nn.Module._call_impl", make, None)
    _find_models(torch, found)


def threads(change: Override, torch: Any) -> None:
    edit = f"torch.set_num_threads({change.value})"

    def override(call: CallArguments) -> None:
        if not is_called_by("torch.utils.data._utils.worker"):  # a worker keeps to one
            call.set("count", change.value)
            change.made(edit, users_line())

    torch.set_num_threads(change.value)
    change.made(edit, None)
    change.before(torch, "set_num_threads", override, "count")


def fused_optimizer(change: Override, torch: Any) -> None:
    def fuse(call: CallArguments) -> None:
        if call.get("fused") or call.get("differentiable"):
            return
        call.set("fused", True)
        call.set("foreach", None)  # the two exclude each other
        if is_called_by("transformers.trainer"):
            change.made('TrainingArguments(..., optim="adamw_torch_fused")', users_line())
        else:
            change.made(f"{type(call.get('self')).__name__}(..., fused=True)", users_line())

    for name in FUSABLE:
        if "fused" in inspect.signature(getattr(torch.optim, name)).parameters:
            change.before(torch.optim, f"{name}.__init__", fuse)


def _no_autocast(change: Override, torch: Any) -> None:
    def turn_off(call: CallArguments) -> None:
        if call.get("enabled", True):
            call.set("enabled", False)
            is_a_trainers = is_called_by("accelerate.utils.modeling")
            edit = (
                "fp16=False, bf16=False" if is_a_trainers else "torch.autocast(..., enabled=False)"
            )
            change.made(edit, users_line())

    change.before(torch, "amp.autocast_mode.autocast.__init__", turn_off)
