"""`torch.compile`: the time it takes, and the graphs that run outside any module."""

from __future__ import annotations

import re
import sys
from typing import Any

from stepwatch._adapters import spans
from stepwatch._adapters.patches import Patches
from stepwatch._adapters.stand_ins import Advised, Function, original_of, stand_in
from stepwatch._adapters.torch import tracing
from stepwatch._adapters.torch.inspection import inspector
from stepwatch._adapters.torch.probes import probes_of
from stepwatch._recorder import compiles, session
from stepwatch._runfile import ops, phases
from stepwatch._runfile.notes import Settings

_FAILED_GUARDS = {
    compiles.SHAPE: r"tensor '([A-Za-z_][\w.]*)[^']*' (?:size|rank|stride) mismatch",
    compiles.VALUE: r"(?:^|: |\()([A-Za-z_][\w.]*)\)? == ",
}


def attach(patches: Patches, dynamo: Any) -> None:
    torch = sys.modules["torch"]
    tracing.skip_own_frames(dynamo)
    entered: list[bool] = []
    bare_call = original_of(torch.nn.Module.__call__)
    patches.on_undo(lambda: _call_untouched(dynamo, bare_call))

    def on_start(*_: Any) -> None:
        entered.append(spans.COMPILE.enter())
        prepare()

    def prepare() -> None:
        inspector.stand_aside()
        probes_of(patches).lift_hidden()
        if not probes_of(patches).traceable:
            tracing.skip_own_frames(dynamo)
            _make_traceable(patches, torch, dynamo)

    def on_end(*_: Any) -> None:
        if entered and entered.pop():
            spans.COMPILE.leave()
        if not entered:
            probes_of(patches).restore_hidden()
            _note_cache(dynamo)

    def time_graph(output: Any, /, *_: Any, **__: Any) -> Advised:
        graph = yield
        is_saved = getattr(output, "export", False) or getattr(output, "package", None)
        return None if is_saved else _timed_graph(torch, graph)

    def on_frame(code: Any, /, *_: Any, **__: Any) -> Advised:
        entered.append(compiles.enter(spans.COMPILE, _name_of(code)))
        try:
            prepare()
            yield
        finally:
            on_end()

    patches.advise(dynamo, "eval_frame.TorchPatcher.patch", probes_of(patches).keep_in_place, None)
    patches.advise(dynamo, "convert_frame._compile", on_frame, phases.COMPILE)
    patches.advise(dynamo, "convert_frame.get_and_maybe_log_recompilation_reasons", _explain, None)
    # For the backward graph, which is compiled later. `reset()` would delete registered callbacks.
    if patches.advise(dynamo, "callback_handler.run_end_callbacks", on_end, None):
        patches.advise(dynamo, "callback_handler.run_start_callbacks", on_start, phases.COMPILE)
    patches.advise(dynamo, "output_graph.OutputGraph.call_user_compiler", time_graph, None)


def _note_cache(dynamo: Any) -> None:
    counts = dynamo.utils.counters.get("inductor", {})
    hits, misses = (counts.get(f"fxgraph_cache_{one}", 0) for one in ("hit", "miss"))
    if hits or misses:
        session.note(Settings(compile_cache="warm" if hits >= misses else "cold"))


def _name_of(code: Any) -> str:
    return str(getattr(code, "co_qualname", code.co_name))


def _explain(_: Any, frame: Any, /, *__: Any, **___: Any) -> Advised:
    """Dynamo gives the guards that failed, as text."""
    for reason in (yield)[:1]:
        for change, pattern in _FAILED_GUARDS.items():
            if found := re.search(pattern, reason.replace("L['", "").replace("']", "")):
                compiles.traced_again(_name_of(frame.f_code), change, found[1])
                return


def _timed_graph(torch: Any, graph: Any) -> Any:
    if isinstance(graph, torch.nn.Module):  # it is timed as it is
        return graph
    if getattr(graph, "__name__", None) == "_lazy_forward":  # dynamo would resolve it next
        graph.__self__.real_recompile()
        graph = graph.__self__.forward
    grad_enabled = torch.is_grad_enabled

    def describe(*_: object, **__: object) -> tuple[int, int]:
        return 0, ops.LEARNS if grad_enabled() else 0

    marks: dict[str, Any] = {"enter": ops.FORWARD, "leave": ops.FORWARD_END, "describe": describe}
    return stand_in(graph, span=spans.COMPUTE, **marks)


def _make_traceable(patches: Patches, torch: Any, dynamo: Any) -> None:
    probes_of(patches).make_traceable()
    _call_untouched(dynamo, torch.nn.Module.__call__)


def _call_untouched(dynamo: Any, module_call: Function) -> None:
    """Dynamo goes straight to `forward` only if `Module.__call__` is the one that it knows."""
    tracer: Any = sys.modules.get(f"{dynamo.__name__}.variables.nn_module")
    if tracer is not None and hasattr(tracer, "unpatched_nn_module_call"):
        tracer.unpatched_nn_module_call = module_call
