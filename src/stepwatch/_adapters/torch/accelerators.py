"""What only a job on an accelerator needs. Nothing is patched until a model is on one."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from types import FunctionType
from typing import Any

from stepwatch._adapters import spans
from stepwatch._adapters.patches import Patches
from stepwatch._adapters.stand_ins import Advised, after, caller, within
from stepwatch._adapters.torch.probes import probes_of
from stepwatch._devices import following
from stepwatch._devices.torch_device import device_of
from stepwatch._recorder import bounds, hot, names
from stepwatch._recorder.hot import core
from stepwatch._runfile import ops

_GRAPHS = ("cuda.CUDAGraph", "xpu.XPUGraph", "accelerator.Graph")
_REPLAYED = (ops.FORWARD, ops.FORWARD_END, ops.BACKWARD, ops.UPDATE)
_MOST_REPLAYED = 32
_IN_THE_MODEL = names.FORWARD | names.BACKWARD | names.COMPUTE | names.OPTIMIZER

Mark = tuple[int, int, int]


class Accelerators:
    def __init__(self, patches: Patches, torch: Any) -> None:
        self._patches, self._torch = weakref.proxy(patches), torch
        self._probes = probes_of(patches)
        self._kinds: set[str] = set()
        self._graphs = _Graphs()

    def model_is_on(self, places: Iterable[Any]) -> None:
        """Takes `torch.device`s."""
        devices = [found for one in places if (found := device_of(one.type, one.index))]
        for device in devices:
            if device.kind not in self._kinds:
                self._attach(device.kind)
        following.current().model_is_on(devices)

    def _attach(self, kind: str) -> None:
        patches, torch = self._patches, self._torch
        self._kinds.add(kind)
        # Where it is a method in Python, as in CUDA's. `wait_stream` calls it.
        stream = getattr(getattr(torch, kind), "Stream", None)
        if isinstance(getattr(stream, "wait_event", None), FunctionType):
            self._probes.put(stream, "wait_event", None, None, advice=_time_stream_wait)
        if len(self._kinds) > 1:
            return
        graph_task = getattr(torch._C, "_current_graph_task_id", lambda: -1)
        # Autograd runs backward, and with it hooks and recomputation, on a thread for each device.
        core.shared_bits, core.is_helper = names.BACKWARD, lambda: graph_task() != -1
        for graph in _GRAPHS:
            patches.advise(torch, f"{graph}.capture_begin", after(self._graphs.begin), None)
            patches.advise(torch, f"{graph}.capture_end", after(self._graphs.end), None)
            patches.advise(torch, f"{graph}.replay", self._graphs.time_replay, None)


def _time_stream_wait(*_: Any, **__: Any) -> Advised | None:
    """A wait for another stream is booked as the work that has been seen on such streams."""
    aside = following.current().streams.aside
    if aside & names.TRANSFER and not core.inside(_IN_THE_MODEL):
        return within(spans.TRANSFER)
    return within(spans.SYNC) if aside & names.SYNC else None


class _Graphs:
    """A replay calls no Python, so it repeats the records that its capture made."""

    def __init__(self) -> None:
        self._marks: weakref.WeakKeyDictionary[Any, list[Mark]] = weakref.WeakKeyDictionary()
        self._captured: list[Mark] | None = None
        self._track = 0

    def begin(self, graph: Any) -> None:
        if self._captured is None and spans.CAPTURE.enter():
            self._captured, self._track = [], core.track()
            hot.observe(self._keep)

    def _keep(self, op: int, subject: int, value: int) -> None:
        if op in _REPLAYED and self._captured is not None and core.track() == self._track:
            self._captured.append((op, subject, value))

    def end(self, graph: Any) -> None:
        if self._captured is not None:
            hot.unobserve(self._keep)
            marks, self._captured = self._captured, None
            spans.CAPTURE.leave()
            is_long = len(marks) > _MOST_REPLAYED  # then the calls after the first say nothing
            learning = [one for one in marks[2:] if one[0] in (ops.BACKWARD, ops.UPDATE)]
            self._marks[graph] = marks[:2] + learning if is_long else marks

    def time_replay(self, graph: Any, /, *_: Any, **__: Any) -> Advised:
        marks = self._marks.get(graph, [])
        before = marks[:1] if marks and marks[0][0] == ops.FORWARD else []
        if not spans.COMPUTE.enter(*(before[0] if before else ())):
            return
        try:
            yield
            for mark in marks[len(before) :]:
                if mark[0] == ops.BACKWARD:
                    bounds.backward_seen(caller(), id(graph))
                core.mark(*mark)
        finally:
            spans.COMPUTE.leave()
