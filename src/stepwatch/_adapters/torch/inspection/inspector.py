"""Chooses the rounds to inspect. In between, the probes count down in C and no Python runs."""

from __future__ import annotations

import os
import sys
import weakref
from _thread import get_ident
from typing import Any

from stepwatch._adapters.patches import Patches
from stepwatch._adapters.stand_ins import Advised, caller
from stepwatch._adapters.torch import torch_settings
from stepwatch._adapters.torch.inspection.graph import recomputes
from stepwatch._adapters.torch.inspection.layer_names import LayerNames
from stepwatch._adapters.torch.inspection.round import Round
from stepwatch._adapters.torch.inspection.stopwatch import Stopwatch
from stepwatch._adapters.torch.probes import probes_of
from stepwatch._adapters.torch.tracing import unobserved
from stepwatch._devices import following
from stepwatch._recorder import hot, names, session, stacks
from stepwatch._recorder.hot import Probe, core
from stepwatch._recorder.hot_types import stack_from
from stepwatch._runfile.notes import InspectedRound, InspectedRounds, Settings
from stepwatch._runfile.phases import BACKWARD, FORWARD

_NO_TRAINING = names.DATA | names.VALIDATION | names.COMPILE | names.CHECKPOINT | names.ENVIRONMENT
_MOST_PASSES = 64  # in a round, and while waiting for a rare one
_COUNTS_EVERY = 8  # rounds
_THINNING = 8  # the gap is at least this part of the passes so far
_FIRST_REST, _REST_GROWTH, _LONGEST_REST = 10, 1.6, 1000  # in multiples of a round's own cost


class Inspector:
    def __init__(self, patches: Patches, forward: Probe, backward: Probe) -> None:
        self._forward, self._backward, self._probes = forward, backward, probes_of(patches)
        self._patches, self._knows_recomputation = weakref.proxy(patches), False
        self._round: Round | None = None
        self._recomputing: list[Advised] = []
        self.start_run()
        patches.on_undo(self.detach)
        _inspectors.add(self)

    def start_run(self) -> None:
        self._drop_round()
        self._layers, self._unread = LayerNames(), list[tuple[InspectedRound, Stopwatch]]()
        self._rounds = self._passes = self._waited = self._thread = 0
        self._opened_by, self._is_in_backward, self._has_begun_again = "", False, False
        self._counted_sites, self._uncounted_sites = set[str](), set[str]()
        hot.advise(self._backward, self._advise_backward)

    def detach(self) -> None:
        self._drop_round()
        hot.advise(self._backward, None)
        _inspectors.discard(self)

    def _drop_round(self) -> None:
        hot.advise(self._forward, None)
        self._round = None

    def stop_counting(self) -> None:
        if self._round is not None and self._round.counts:
            self._round.stand_aside()

    def _advise_forward(self, module: Any, /, *args: Any, **_: Any) -> Advised | None:
        reached_at, inspected = core.now(), self._round
        if inspected is not None and self._is_in_backward and _is_run_by_autograd():
            return inspected.recompute(module)
        if inspected is None or get_ident() != self._thread or self._is_in_backward:
            return None
        if inspected.is_invalid:
            hot.advise(self._forward, None)
        is_skipped = inspected.is_invalid or core.inside(_NO_TRAINING)
        return None if is_skipped else inspected.forward(module, args, reached_at)

    def _advise_backward(self, outputs: Any = (), /, *args: Any, **kwargs: Any) -> Advised:
        if self._is_in_backward or _is_run_by_autograd():
            if recomputes(sys.modules["torch"]._C._current_autograd_node()):
                _note_recomputation()
            if self._round is not None and self._is_in_backward and _is_run_by_autograd():
                yield from self._round.inner_backward(outputs)
            return
        if not core.inside(names.BACKWARD) or core.inside(_NO_TRAINING):
            return
        if self._round is not None and get_ident() != self._thread:
            self._drop_round()  # its thread may have ended
        where, inspected = stacks.place_of(stack_from(caller())) or "", self._round
        self._is_in_backward = True
        try:
            torch_settings.note_anomaly_detection()
            if inspected is None or inspected.is_invalid:
                yield
            else:
                creates_graph = args[2] if len(args) > 2 else kwargs.get("create_graph")
                yield from inspected.backward(outputs, bool(creates_graph), where)
        finally:
            self._is_in_backward = False
        self._passes += 1
        self.note_what_is_ready()
        if inspected is None:
            self._open(where)
        elif inspected.is_invalid or inspected.passes >= _MOST_PASSES:
            inspected.stopwatch.close()
            self._rest(0.0)
        elif where == self._opened_by:
            self._close(inspected)

    def _find_recomputation(self) -> None:
        """Checkpointing that isn't reentrant recomputes within a block, in the midst of a node."""

        def enter(_: Any) -> None:
            _note_recomputation()
            if self._round is not None and self._is_in_backward:
                self._recomputing.append(self._round.recompute())
                next(self._recomputing[-1], None)

        def leave(*_: Any) -> None:
            if self._recomputing:
                self._recomputing.pop().close()

        if not self._knows_recomputation and (module := sys.modules.get("torch.utils.checkpoint")):
            self._knows_recomputation = True
            self._patches.advise(module, "_recomputation_hook.__enter__", enter, None)
            self._patches.advise(module, "_recomputation_hook.__exit__", leave, None)

    def _open(self, where: str) -> None:
        """A round that counts begins at any line that was never counted, which may be rare."""
        if following.current().streams.has_failed:
            hot.advise(self._backward, None)
            return
        may_count = not self._probes.traceable
        if may_count and self._uncounted_sites and where not in self._uncounted_sites:
            self._waited += 1
            if self._waited < _MOST_PASSES:
                return
            self._counted_sites |= self._uncounted_sites
        counts = may_count and (self._rounds % _COUNTS_EVERY == 0 or bool(self._uncounted_sites))
        self._find_recomputation()
        devices = following.current().streams.devices
        self._round = Round(self._layers, devices[0] if devices else None, counts=counts)
        self._opened_by, self._thread, self._waited = where, get_ident(), 0
        self._has_begun_again = False
        hot.advise(self._forward, self._advise_forward)

    def _close(self, inspected: Round) -> None:
        if inspected.earlier_nodes and not self._has_begun_again:
            self._has_begun_again = True
            inspected.begin_again()
            return
        facts, stopwatch = inspected.facts(), inspected.stopwatch
        if facts.count is not None:
            self._counted_sites |= inspected.sites
        self._uncounted_sites = (self._uncounted_sites | inspected.sites) - self._counted_sites
        if self._rounds % _COUNTS_EVERY == 0:
            with unobserved():
                torch_settings.note_all(is_compiled=self._probes.traceable)
        self._unread.append((facts, stopwatch))
        self.note_what_is_ready()
        took = max(1, facts.end - facts.start)
        own = min(0.9, (sum(stopwatch.overhead_ns.values()) + core.now() - facts.end) / took)
        self._rest(own / (1 - own) * inspected.passes if self._rounds else 0.0)

    def _rest(self, cost_in_passes: float) -> None:
        self._drop_round()
        rest = min(_FIRST_REST * _REST_GROWTH ** min(self._rounds, 32), _LONGEST_REST)
        gap = max(self._passes / _THINNING, cost_in_passes * rest)
        gap = int(gap * (0.5 + os.urandom(1)[0] / 255))  # so that it meets no rhythm of the job's
        self._rounds, self._passes = self._rounds + 1, self._passes + gap
        hot.advise(self._backward, self._advise_backward, gap)

    def note_what_is_ready(self) -> None:
        devices = following.current().streams.devices
        # One stream's events say nothing of a model that spans devices.
        can_time = len(devices) < 2 and not any(one.waits_to_time for one in devices)
        while self._unread and self._unread[0][1].is_ready():
            facts, stopwatch = self._unread.pop(0)
            if can_time and facts.count is None:
                spent = stopwatch.read().items()
                facts.forward = {str(layer): ns for (own, layer), ns in spent if own == FORWARD}
                facts.backward = {str(layer): ns for (own, layer), ns in spent if own == BACKWARD}
            stopwatch.close()
            session.note(InspectedRounds({str(facts.start): facts}))


_inspectors: weakref.WeakSet[Inspector] = weakref.WeakSet()


def _is_run_by_autograd() -> bool:
    return bool(sys.modules["torch"]._C._current_graph_task_id() != -1)


def _note_recomputation() -> None:
    if session.current and session.current.first_time("recomputation"):
        session.note(Settings(recomputes=True))


def stand_aside() -> None:
    """Gives up a round that counts, so that the compiler finds no mode of ours."""
    for inspector in _inspectors:
        inspector.stop_counting()


def stop() -> None:
    """Ends all inspection for this run, so that a profiler sees none of it."""
    for inspector in list(_inspectors):
        inspector.detach()


def _start_run() -> None:
    for inspector in _inspectors:
        inspector.start_run()


def _close_run(status: str) -> None:
    for inspector in _inspectors:
        inspector.note_what_is_ready()


session.on_start.append(_start_run)
session.on_close.append(_close_run)
