"""Puts a marker into a profiler's trace whenever the thread moves to another line of the model."""

from __future__ import annotations

import enum
import os
import sys
from collections import Counter
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from stepwatch._recorder import run_state, stacks
from stepwatch._recorder.frames import PACKAGE_FOLDER
from stepwatch._runfile.trial_facts import IN_STEPWATCH, MARKER, NOWHERE, Place

_FRAMEWORKS = ("torch", "jax", "jaxlib", "tensorflow")
_RECOMPUTING = ("recompute_fn", "backward")  # in torch.utils.checkpoint
_MOST_PLACES = 200_000


class _Code(enum.Enum):
    USERS = enum.auto()
    LIBRARY = enum.auto()  # its lines count only inside a library's model or training loop
    MODULE_CALL = enum.auto()
    RECOMPUTATION = enum.auto()
    ADDS_A_HOOK = enum.auto()
    STEPWATCH = enum.auto()
    IGNORED = enum.auto()


class LineTracer:
    """Traces the calling thread. `places` gains each place that a marker names."""

    def __init__(self, places: list[Place], mark: Callable[[str], object]) -> None:
        self._places, self._mark = places, mark
        self._numbers: dict[tuple[Any, ...], int] = {}
        self._kinds: dict[CodeType, _Code] = {}
        self._layers: dict[int, str] = {}
        self._open: list[list[Any]] = []  # each traced frame's kind, caller and present place
        self.new_hooks, self.line_runs = Counter[int](), Counter[int]()

    @property
    def place(self) -> int:
        """The innermost place outside stepwatch."""
        return next((one[2] for one in self._open[::-1] if one[2] != IN_STEPWATCH), NOWHERE)

    def start(self) -> None:
        if dynamo := sys.modules.get("torch._dynamo"):
            for method in (one for one in vars(LineTracer).values() if hasattr(one, "__code__")):
                dynamo.eval_frame.skip_code(method.__code__)
        self._open = [[_Code.USERS, NOWHERE, NOWHERE]]
        for frame in reversed(_stack(sys._getframe(1))):
            if tracing := self._on_call(frame, "call", None):
                frame.f_trace = tracing
                if frame.f_trace_lines:
                    tracing(frame, "line", None)
        sys.settrace(self._on_call)

    def stop(self) -> None:
        sys.settrace(None)
        for frame in _stack(sys._getframe()):
            frame.f_trace, frame.f_trace_lines = None, True

    def number(self, *fields: Any) -> int:
        """Returns the index of the place with these fields."""
        if (found := self._numbers.get(fields)) is None:
            if len(self._places) >= _MOST_PLACES:
                return int(fields[0])
            found = self._numbers[fields] = len(self._places)
            self._places.append(Place(*fields))
        return found

    def _on_call(self, frame: FrameType, event: str, _: object) -> Any:
        if (kind := self._kinds.get(frame.f_code)) is None:
            kind = self._kinds[frame.f_code] = self._kind_of(frame)
        if kind is _Code.IGNORED:
            return None
        outer_kind, _, number = self._open[-1]
        if number == IN_STEPWATCH and kind is not _Code.USERS:
            return None
        number = self.place if number == IN_STEPWATCH else number
        outer = self._places[number]
        if kind is _Code.ADDS_A_HOOK:
            self.new_hooks[number] += 1
            return None
        if kind is _Code.LIBRARY:
            in_a_model = outer.layer and outer_kind is not _Code.USERS
            if not (in_a_model or id(frame.f_code) in run_state.part(stacks.LoopCode)):
                return None
        place = number
        if kind is _Code.STEPWATCH:
            place = IN_STEPWATCH
        elif kind is _Code.MODULE_CALL:
            place = self.number(*outer._replace(layer=self._layer(frame.f_locals["self"])))
        elif kind is _Code.RECOMPUTATION:
            place = self.number(*outer._replace(recomputes=True))
        frame.f_trace_lines = kind is _Code.USERS or kind is _Code.LIBRARY
        self._open.append([kind, number, place])
        if place != number:
            self._mark(f"{MARKER}{place}")
        return self._on_event

    def _on_event(self, frame: FrameType, event: str, _: object) -> Any:
        if event == "line":
            own, code = self._open[-1], frame.f_code
            outer, is_users = self._places[own[1]], own[0] is _Code.USERS
            fields = code.co_filename, frame.f_lineno or 0, code.co_name, is_users
            own[2] = self.number(own[1], *fields, outer.layer, outer.recomputes)
            self.line_runs[own[2]] += 1
            self._mark(f"{MARKER}{own[2]}")
        elif event == "return" and len(self._open) > 1:
            self._open.pop()
            self._mark(f"{MARKER}{self._open[-1][2]}")
        return self._on_event

    def _kind_of(self, frame: FrameType) -> _Code:
        code, module = frame.f_code, str(frame.f_globals.get("__name__"))
        if code.co_filename.startswith(PACKAGE_FOLDER):
            return _Code.STEPWATCH
        if module == "torch.nn.modules.module" and code.co_name == "_call_impl":
            return _Code.MODULE_CALL
        if module == "torch.utils.checkpoint" and code.co_name in _RECOMPUTING:
            return _Code.RECOMPUTATION
        if module.partition(".")[0] in _FRAMEWORKS:
            adds_a_hook = code.co_name.startswith("register_") and code.co_name.endswith("_hook")
            return _Code.ADDS_A_HOOK if adds_a_hook else _Code.IGNORED
        if not os.path.isfile(code.co_filename) or "torchinductor" in code.co_filename:
            return _Code.IGNORED
        kinds = {stacks.USERS: _Code.USERS, stacks.LIBRARY: _Code.LIBRARY}
        return kinds.get(stacks.kind_of((code, 0, frame.f_globals)), _Code.IGNORED)

    def _layer(self, module: Any) -> str:
        if id(module) not in self._layers:
            for name, part in module.named_modules():
                is_clear = name and not name[0].isdecimal()
                whole = name if is_clear else f"{type(module).__name__}.{name}".rstrip(".")
                self._layers.setdefault(id(part), whole)
        return self._layers[id(module)]


def _stack(frame: FrameType | None) -> list[FrameType]:
    frames = []
    while frame is not None:
        frames.append(frame)
        frame = frame.f_back
    return frames
