"""torch.profiler for a step's time and memory, and a look at its operands."""

from __future__ import annotations

import contextlib
import gc
import os
import sys
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from stepwatch._adapters.torch.inspection import inspector
from stepwatch._devices import following
from stepwatch._recorder import stacks
from stepwatch._runfile.trial_facts import MEMORY_TRACE, STEP_MARKER, TrialFacts
from stepwatch._trial.profiling import live_tensors, torch_peaks
from stepwatch._trial.profiling.line_tracer import LineTracer
from stepwatch._trial.profiling.schedule import Stages

_MEMORY_CYCLES = 3  # what the second leaves alive after the third is being kept
_PRODUCTS = ("mm", "addmm", "bmm", "baddbmm", "convolution")
_LARGE, _LOOKED_AT = 1 << 14, 1 << 18  # elements of an operand
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


class TorchProfiler:
    def __init__(self, facts: TrialFacts) -> None:
        inspector.stop()
        self._facts = facts
        slower = torch.profiler.record_function
        self._range = getattr(torch._C._profiler, "_RecordFunctionFast", slower)
        on_gpu = following.current().streams.devices and torch.cuda.is_available()
        self._device = torch.device("cuda", torch.cuda.current_device()) if on_gpu else None
        facts.device = torch.cuda.get_device_name() if on_gpu else None

    def start(self, **options: bool) -> None:
        if not self._facts.overhead_bytes:  # before the profiler's own records add to it
            live_tensors.note(self._facts, self._device)
        kinds = torch.profiler.ProfilerActivity
        activities = [kinds.CPU, *[kinds.CUDA] * bool(self._device)]
        self._profile = torch.profiler.profile(
            activities=activities, **(options or {"record_shapes": True})
        )
        self._profile.start()

    def stop(self, path: str) -> None:
        self._profile.stop()
        self._profile.export_chrome_trace(path)

    def mark(self, name: str) -> None:
        with self._range(name):
            pass

    def wait(self) -> None:
        if self._device:
            torch.cuda.synchronize()

    def look_closer(self, tracer: LineTracer, folder: str) -> Stages:
        facts, hooks_before = self._facts, _count_hooks()
        tracer.new_hooks.clear()
        self.start(profile_memory=True)  # without shapes, for which torch keeps tensors alive
        tracer.start()
        try:
            self.mark(STEP_MARKER)
            for _ in range(_MEMORY_CYCLES):
                yield
                self.mark(STEP_MARKER)
        finally:
            tracer.stop()
            self.stop(os.path.join(folder, MEMORY_TRACE))
            live_tensors.note(facts, self._device)
        facts.hooks = _count_hooks()
        if facts.hooks - hooks_before >= _MEMORY_CYCLES:
            facts.new_hooks = {str(n): k // _MEMORY_CYCLES for n, k in tracer.new_hooks.items()}
        if not _compiler_counters():  # under a mode, each graph would be compiled again
            tracer.start()
            try:
                with _Operands(facts, tracer):
                    yield
            finally:
                tracer.stop()

    def finish(self) -> None:
        facts = self._facts
        if live_tensors.has_run_out():
            facts.ran_out_of_memory = True
            live_tensors.note(facts, self._device, with_graphs=True)
            return
        facts.graph_breaks = _graph_breaks()
        with contextlib.suppress(RuntimeError):  # there may be no memory for it
            torch_peaks.measure(facts, self._device or torch.device("cpu"))


class _Operands(TorchDispatchMode):  # type: ignore[misc]
    """Looks for zeros and denormal numbers in what large products are given."""

    def __init__(self, facts: TrialFacts, tracer: LineTracer) -> None:
        super().__init__()
        self._facts, self._tracer = facts, tracer

    def __torch_dispatch__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(function, "__name__", "").partition(".")[0] in _PRODUCTS:
            for one in args:
                is_dense = type(one) in (torch.Tensor, torch.nn.Parameter) and not one.is_sparse
                if is_dense and one.layout is torch.strided and one.is_floating_point():
                    self._look_at(one.detach())
        return function(*args, **kwargs or {})

    def _look_at(self, operand: Any) -> None:
        if operand.numel() < _LARGE:
            return
        sizes = operand.flatten()[:: operand.numel() // _LOOKED_AT | 1].abs()
        zeros = float((sizes == 0).float().mean())
        if operand.dtype in (torch.float32, torch.float64):
            tiny = float((sizes < torch.finfo(operand.dtype).tiny).float().mean())
            self._facts.has_denormals |= tiny - zeros > 0.01
        place = str(self._tracer.place)
        if zeros < 1:  # all zeros are a state that has yet to be filled
            self._facts.zeros[place] = max(zeros, self._facts.zeros.get(place, 0.0))


def _count_hooks() -> int:
    count = 0
    for one in gc.get_objects():
        if issubclass(type(one), torch.nn.Module):
            count += sum(len(vars(one).get(name) or ()) for name in _HOOKS)
        elif type(one) is torch.nn.Parameter:
            count += len(one._backward_hooks or ())
    return count


def _compiler_counters() -> Any:
    utils = sys.modules.get("torch._dynamo.utils")
    return utils and utils.counters.get("frames")


def _graph_breaks() -> list[tuple[str | None, str]]:
    found: dict[str | None, str] = {}
    for one in getattr(sys.modules.get("torch._dynamo.utils"), "graph_break_reasons", ()):
        own = [at for at in one.user_stack if stacks.kind_of_file(at.filename) == stacks.USERS]
        for frame in (own or one.user_stack)[-1:]:
            where = f"{os.path.basename(frame.filename)}:{frame.lineno}"
            found.setdefault(where, str(one.reason).strip().partition("\n")[0])
    return list(found.items())
