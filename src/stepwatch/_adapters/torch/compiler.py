"""`torch.compile`: the time it takes, and the graphs that run outside any module."""

from __future__ import annotations

import sys
from typing import Any

from stepwatch._adapters import spans
from stepwatch._adapters.patches import Function, Patches, timed, wrapper
from stepwatch._adapters.torch import model, tracing
from stepwatch._recorder import faults
from stepwatch._recorder.hot import Probe
from stepwatch._runfile import ops, phases


def attach(patches: Patches, dynamo: Any) -> None:
    torch = sys.modules["torch"]
    tracing.skip_own_frames(dynamo)
    entered: list[bool] = []
    prepared = False

    def on_start(run_callbacks: Function) -> Function:
        def start(*args: Any) -> None:
            nonlocal prepared
            entered.append(spans.COMPILE.enter())
            if not prepared:
                prepared = True
                with faults.guard("torch.compile may find more graph breaks"):
                    tracing.skip_own_frames(dynamo)
                    _make_forward_traceable(patches, torch, dynamo)
            run_callbacks(*args)

        return wrapper(run_callbacks)(start)

    def on_end(run_callbacks: Function) -> Function:
        def end(*args: Any) -> None:
            if entered and entered.pop():
                spans.COMPILE.leave()
            run_callbacks(*args)

        return wrapper(run_callbacks)(end)

    def time_graphs(compile_graph: Function) -> Function:
        def compile_and_time(*args: Any, **kwargs: Any) -> Any:
            graph = compile_graph(*args, **kwargs)
            return _timed_graph(torch, graph)

        return wrapper(compile_graph)(compile_and_time)

    # Not as registered callbacks: `torch._dynamo.reset()` deletes those.
    if patches.wrap(dynamo, "callback_handler.run_end_callbacks", on_end, phases.COMPILE):
        patches.wrap(dynamo, "callback_handler.run_start_callbacks", on_start, phases.COMPILE)
    else:
        _make_forward_traceable(patches, torch, dynamo)
    patches.wrap(dynamo, "output_graph.OutputGraph.call_user_compiler", time_graphs, None)


def _timed_graph(torch: Any, graph: Any) -> Any:
    """Modules, which some back ends return, are timed as they are, and others rely on their type."""
    if isinstance(graph, torch.nn.Module) or hasattr(graph, "__self__"):
        return graph
    grad_enabled = torch.is_grad_enabled

    def describe(_: object) -> int:
        return ops.TRAIN_MODE | ops.WITH_GRAD if grad_enabled() else 0

    return timed(spans.COMPUTE, graph, ops.FORWARD, ops.FORWARD_END, describe)


def _make_forward_traceable(patches: Patches, torch: Any, dynamo: Any) -> None:
    """Swaps the probe on `Module.__call__` for a Python function, which dynamo can trace.

    That costs more for each submodule, so it waits until something is compiled.
    """
    probe = vars(torch.nn.Module)["__call__"]
    if not isinstance(probe, Probe):
        return
    bare = probe.__wrapped__
    describe, being_traced = model.module_describer(torch), model.tracing_check(torch)
    call = timed(spans.FORWARD, bare, ops.FORWARD, ops.FORWARD_END, describe, being_traced)
    patches.put(torch.nn.Module, "__call__", call)
    # Dynamo goes straight to `forward` only when it takes `__call__` for the untouched one.
    tracer = getattr(dynamo.variables, "nn_module", None)
    if tracer is not None and hasattr(tracer, "unpatched_nn_module_call"):
        tracer.unpatched_nn_module_call = call
        patches.on_undo(lambda: setattr(tracer, "unpatched_nn_module_call", bare))
