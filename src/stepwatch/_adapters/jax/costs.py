"""The FLOPs of the training's compiled functions, by XLA's own cost analysis."""

from __future__ import annotations

import sys
from collections import Counter
from typing import Any

from stepwatch._recorder import names, run_state, session
from stepwatch._recorder.hot import core
from stepwatch._runfile.note_types import Note
from stepwatch._runfile.notes import CompiledFlops

_IN_A_LOOP = "XLA counts a loop's body once, however often it runs"


class Costs:
    def __init__(self) -> None:
        self.has_traced_a_loop = False
        self._just_compiled = self._of_a_trainers_step = 0.0
        self._unknown: str | None = None
        self._of_function: dict[str, float] = {}
        self.calls = Counter[str]()
        if session.current is not None:
            session.current.flusher.name_notes.append(self._notes)

    def runs_op_by_op(self) -> None:
        self._unknown = "the step is not compiled as a whole"

    def compiled(self, analysis: Any) -> None:
        flops = float((analysis[0] if isinstance(analysis, list) else analysis).get("flops", 0))
        self._just_compiled = max(self._just_compiled, flops)
        if core.inside(names.TRAINERS_STEP):
            self._of_a_trainers_step = max(self._of_a_trainers_step, self._take())

    def called(self, function: str, was_traced: bool) -> None:
        """For a jitted function that learns. Of its variants, the largest is the usual batch's."""
        self.calls[function] += 1
        if was_traced:
            self._of_function[function] = max(self._of_function.get(function, 0.0), self._take())

    def forget_others(self) -> None:
        """What was traced or compiled so far is no part of the call that begins."""
        self._just_compiled, self.has_traced_a_loop = 0.0, False

    def _take(self) -> float:
        self._unknown = self._unknown or (_IN_A_LOOP if self.has_traced_a_loop else None)
        flops, self._just_compiled = self._just_compiled, 0.0
        return flops

    def _notes(self) -> list[Note]:
        total = sum(flops * self.calls[name] for name, flops in list(self._of_function.items()))
        if not (total or self._of_a_trainers_step):
            return []
        per_call, device = (
            self._of_a_trainers_step,
            sys.modules["jax"].local_devices()[0].device_kind,
        )
        return [CompiledFlops(total=total, per_call=per_call, unknown=self._unknown, device=device)]


def of_the_run() -> Costs:
    return run_state.part(Costs)
