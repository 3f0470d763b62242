"""Keeps stepwatch out of the graphs that torch's tracers make, and out of the job's sight."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

from stepwatch._recorder import session

_TRACING_MODES = ("FakeTensorMode", "ProxyTorchDispatchMode", "FunctionalTensorMode")
_IN_THE_JOB = (
    "stepwatch._recorder",
    "stepwatch._devices",
    "stepwatch._adapters",
    "stepwatch._source",
    "stepwatch._passive",
)


def is_traced() -> bool:
    """Whether `jit.trace`, fx, export or dynamo is at work, so that tensors stand for others."""
    torch, fx = sys.modules["torch"], sys.modules.get("torch.fx._symbolic_trace")
    in_fx = getattr(fx, "is_fx_symbolic_tracing", None) or getattr(fx, "is_fx_tracing", bool)
    if torch._C._get_tracing_state() or in_fx():
        return True
    modes = map(torch._C._get_dispatch_stack_at, range(torch._C._len_torch_dispatch_stack()))
    return any(type(one).__name__ in _TRACING_MODES for one in modes)


def is_transformed() -> bool:
    """Whether `vmap` or its like is at work, under which a shape doesn't tell the work."""
    return bool(sys.modules["torch"]._C._are_functorch_transforms_active())


def may_read_values() -> bool:
    """Whether operators may be run on the job's tensors: in a trial, where nothing records them."""
    if session.current is None or "trial" not in session.current.config:
        return False
    is_recorded = sys.modules["torch"]._C._len_torch_dispatch_stack()  # as by checkpointing
    return not (is_recorded or is_traced() or is_transformed())


def unobserved() -> contextlib.AbstractContextManager[None]:
    """Returns a block in which asking a tensor for its shape runs no `__torch_function__`."""
    return sys.modules["torch"]._C.DisableTorchFunction()  # type: ignore[no-any-return]


def teach(dynamo: Any, phase: Any, marks: list[Any]) -> None:
    """In traced code, a mark does nothing: reading the clock there would break the graph."""

    def no_block(name: str) -> Any:
        return contextlib.nullcontext()

    def no_mark(*args: Any, **kwargs: Any) -> None:
        return None

    skip_own_frames(dynamo)
    if not hasattr(dynamo, "substitute_in_graph"):  # before torch 2.5, a mark breaks the graph
        return
    for original, substitute in [(phase, no_block), *((mark, no_mark) for mark in marks)]:
        dynamo.substitute_in_graph(original, skip_signature_check=True)(substitute)


def skip_own_frames(dynamo: Any) -> None:
    """After a graph break dynamo would compile our wrappers, and run into its recompile limit."""
    for name, module in list(sys.modules.items()):
        if name.startswith(_IN_THE_JOB):
            for code in _code_in(module, name):
                dynamo.eval_frame.skip_code(code)


def _code_in(holder: Any, module: str) -> Iterator[CodeType]:
    if isinstance(holder, FunctionType):
        yield from _code_in(holder.__code__, module)
    elif isinstance(holder, CodeType):
        yield holder
        for constant in holder.co_consts:
            if isinstance(constant, CodeType):
                yield from _code_in(constant, module)
    else:
        for member in list(vars(holder).values()):
            if isinstance(member, (FunctionType, type)) and member.__module__ == module:
                yield from _code_in(member, module)
