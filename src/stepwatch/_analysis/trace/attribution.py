"""Says which line and operator the host was at, from each moment of a trace to the next."""

from __future__ import annotations

import re
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from stepwatch._analysis.trace.trace_file import Kind, Trace, TraceEvents
from stepwatch._analysis.trace.work import Shape
from stepwatch._runfile.columns import Floats, Ints
from stepwatch._runfile.phases import BACKWARD, DATA, FORWARD, OPTIMIZER
from stepwatch._runfile.trial_facts import IN_STEPWATCH, NOWHERE, Place

RECOMPUTATION, PYTHON = "recomputation", "[python]"
_NODE = "autograd::engine::evaluate_function: "
_REENTRANT = "CheckpointFunctionBackward"
_COMPILED = ("CompiledFunction", "## Call CompiledFxGraph", "triton_", "Torch-Compiled Region")
_FUNCTION = re.compile(r"(.*\.py)\((\d+)\): (.*)")
_MOST_SHAPES, _LONGEST_ORDER, _CHUNK = 64, 200_000, 1 << 16


@dataclass(eq=False)
class Row:
    """The calls of an operator at a place. Backward ones bear their forward operator's name."""

    number: int
    place: int
    name: str
    phase: str
    seconds: float = 0.0
    idle_s: float = 0.0  # the part in which a device had nothing to do
    calls: float = 0.0
    flops: float = 0.0
    traffic: float = 0.0
    precision: str = ""
    inner: set[str] = field(default_factory=set)  # the operators and runtime calls within it
    shapes: set[tuple[Shape, ...]] = field(default_factory=set)


class _Open(NamedTuple):
    end: float
    owner: Row | None  # None between operators
    phase: str
    depth: int  # of operators within the owner
    place: int | None = None  # that a Python function's event gives
    is_counted: bool = False  # an operator around it has had its FLOPs counted


class HostTimeline:
    """From `times[i]` on, the host worked for `rows[owners[i]]`. Each event makes two entries.

    Calls and their work are counted only where they start within one of the `steps`.
    """

    def __init__(self, trace: Trace, places: list[Place], steps: Floats) -> None:
        self._trace, self._places, self._steps = trace, places, steps.ravel()
        self._rows: dict[tuple[int, str, str], Row] = {}
        self._times, self._owners = array("d"), array("i")
        self._open = [_Open(np.inf, None, FORWARD, 0)]
        self._place, self._nodes = NOWHERE, dict[int, tuple[int, str]]()
        self._functions: dict[str, int | None] = {}
        self.order: list[Row] = []  # the forward operators, as they were called
        self._move(-np.inf)
        for event in self._events():
            self._take(*event)
        self._close(np.finfo(float).max)
        self.times: Floats = np.maximum.accumulate(np.frombuffer(self._times))
        self.owners: Ints = np.frombuffer(self._owners, np.int32).astype(np.int64)

    @property
    def rows(self) -> list[Row]:
        return list(self._rows.values())

    def row(self, place: int, name: str, phase: str) -> Row:
        if (found := self._rows.get(key := (place, name, phase))) is None:
            found = self._rows[key] = Row(len(self._rows), *key)
        return found

    def owners_at(self, times: Floats) -> Ints:
        return self.owners[np.searchsorted(self.times, times, "right") - 1]

    def _events(self) -> Iterator[tuple[Any, ...]]:
        """Yields those of the training thread, and of autograd's, for which that one waits."""
        events, names = self._trace.events, self._trace.names
        own: TraceEvents = events[events.kind <= Kind.LAUNCH]
        leading = (own[own.kind == Kind.MARKER], self._trace.of(Kind.STEP), own)
        main = next((np.bincount(one.thread).argmax() for one in leading if len(one)), 0)
        is_node = np.array([name.startswith(_NODE) for name in names])[own.name]
        own = own[np.isin(own.thread, np.append(own.thread[is_node], main))]
        for at in range(0, len(own), _CHUNK):
            part = own[at : at + _CHUNK]
            in_step = np.searchsorted(self._steps, part.start, "right") % 2 > 0
            columns = part.start, part.start + part.length, part.kind, part.name, part.link
            yield from zip(*(one.tolist() for one in (*columns, part.detail, in_step)), strict=True)

    def _close(self, now: float) -> None:
        while self._open[-1].end <= now:
            closed = self._open.pop()
            # What autograd does between two nodes is a cost of having them.
            if self._open[-1].owner or not (closed.owner and closed.owner.phase == BACKWARD):
                self._move(closed.end)

    def _here(self) -> int:
        return self._open[-1].place or self._place

    def _move(self, time: float) -> None:
        top, here = self._open[-1], self._here()
        owner, recomputes = top.owner, self._places[here].recomputes
        if owner is None or here == IN_STEPWATCH or (recomputes and owner.phase == BACKWARD):
            owner = self.row(here, PYTHON, RECOMPUTATION if recomputes else top.phase)
        self._times.append(time)
        self._owners.append(owner.number)

    def _take(
        self, start: float, end: float, kind: int, number: int, link: int, detail: int, counts: bool
    ) -> None:
        self._close(start)
        top, name = self._open[-1], self._trace.names[number]
        if kind == Kind.MARKER:
            self._place = link if link < len(self._places) else NOWHERE
        elif kind == Kind.PYTHON:
            place = self._function(name) or top.place
            self._open.append(top._replace(end=min(end, top.end), place=place))
        elif kind == Kind.LAUNCH:
            (top.owner or self.row(self._here(), PYTHON, top.phase)).inner.add(name)
            return
        else:
            self._open.append(self._enter(top._replace(end=min(end, top.end)), name, link, counts))
            if counts and (work := self._trace.details[detail]):
                self._count(name, work)
        self._move(start)

    def _enter(self, top: _Open, name: str, node: int, counts: bool) -> _Open:
        here, owner = self._here(), top.owner
        if name.startswith(_NODE):
            if name.endswith(_REENTRANT):
                return top._replace(owner=None, phase=RECOMPUTATION)
            made = self._nodes.get(node) or (here, name.removeprefix(_NODE).rpartition("::")[2])
            owner = self.row(*made, BACKWARD)
        elif owner and not (owner.phase == BACKWARD and self._places[here].recomputes):
            owner.inner.add(name)
            if node >= 0 and owner.phase != BACKWARD:
                self._nodes[node] = owner.place, owner.name
            return top._replace(depth=top.depth + ("::" in name))
        elif name.startswith(_COMPILED) or ("::" in name and " " not in name):
            phase = RECOMPUTATION if self._places[here].recomputes else top.phase
            label = "compiled graph" if name.startswith(_COMPILED) else name
            if name.startswith(_COMPILED[-1]):  # it lasts through graph breaks
                return top
            owner = self.row(here, label, phase)
            if counts and phase == FORWARD and len(self.order) < _LONGEST_ORDER:
                self.order.append(owner)
        else:  # an annotation, or a custom function around its operators
            phase = OPTIMIZER if name.startswith("Optimizer.") else top.phase
            if node >= 0 and owner is None:
                self._nodes[node] = here, name
            return top._replace(phase=DATA if name.startswith("enumerate(DataLoader)") else phase)
        if node >= 0 and owner.phase != BACKWARD:
            self._nodes[node] = owner.place, owner.name
        owner.calls += counts
        return top._replace(owner=owner, depth=0)

    def _count(self, name: str, work: Any) -> None:
        top = self._open[-1]
        if (owner := top.owner) is None or not name.startswith("aten::"):
            return
        if top.depth == (owner.phase == BACKWARD):
            owner.traffic += work.traffic
            owner.precision = owner.precision or work.precision
            if len(owner.shapes) < _MOST_SHAPES:
                owner.shapes.add(work.shapes)
        if work.flops and not top.is_counted:
            owner.flops, owner.precision = owner.flops + work.flops, work.precision
            self._open[-1] = top._replace(is_counted=True)

    def _function(self, name: str) -> int | None:
        """Returns the place of a function's first line, unless it is torch's own."""
        if name not in self._functions:
            found = _FUNCTION.fullmatch(name)
            self._functions[name] = None
            if found and not re.search(r"(^|/)torch/|^\w+lib\.py", found[1]):
                self._functions[name] = len(self._places)
                self._places.append(Place(NOWHERE, found[1], int(found[2]), found[3]))
        return self._functions[name]
