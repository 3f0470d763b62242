"""Each step with what follows it until the next: the series in which patterns are looked for."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stepwatch._analysis import usage
from stepwatch._analysis.booking.process import Process, Seconds, by_phase
from stepwatch._runfile import ops, phases
from stepwatch._runfile.tracks import Flags, Ints

_APART = (*phases.NOT_TRAINING, phases.UNRECORDED)
STALL = 2.5  # times the usual cycle
_SHORTEST_STALL_S = 0.005
_LOCAL = 64  # steps whose median is the usual time


@dataclass(frozen=True)
class Stalls:
    rows: Ints
    excess_s: Seconds


class Cycles:
    """For a process that has steps."""

    def __init__(self, process: Process) -> None:
        assert process.loop is not None
        self.process = process
        self.start = process.steps.start
        self.end = np.append(self.start[1:], max(process.loop[1], self.start[-1]))
        self.step = np.cumsum(process.steps.fused) + process.file.merged("plan").get(
            "first_step", 0
        )
        self.phases = [name for name in by_phase(process.loop_own_times) if name not in _APART]

    def seconds_in(self, nodes: Flags) -> Seconds:
        return self.process.timeline.time_in(nodes, self.start, self.end) / 1e9

    def of_phase(self, phase: str) -> Seconds:
        """Without garbage collection, which is a cause of its own."""
        return self._without_gc(self.process.timeline.booked_to(phase))

    def _without_gc(self, nodes: Flags) -> Seconds:
        at, paused = usage.gc_pauses(self.process)
        own = nodes[self.process.timeline.node[at]]
        row = np.maximum(np.searchsorted(self.start, at[own], "right") - 1, 0)
        left: Seconds = self.seconds_in(nodes) - np.bincount(row, paused[own], len(self.start))
        return np.maximum(left, 0.0)

    @cached_property
    def seconds(self) -> Seconds:
        """Of training alone."""
        return self._without_gc(self.process.timeline.booked_to(*self.phases))

    @cached_property
    def opens_pass(self) -> Flags:
        """Where a loader starts over, or else where an epoch does."""
        process = self.process
        if process.steps.opens_pass.any():
            return process.steps.opens_pass
        marks = process.timeline.marks(ops.PASS, outside=(phases.VALIDATION,)).index
        rows = np.searchsorted(
            process.steps.end, marks if len(marks) else process.epochs.start, "right"
        )
        return np.isin(np.arange(len(self.start)), rows)

    @cached_property
    def stalls(self) -> Stalls:
        """The steady cycles that took far longer than those around them."""
        seconds, count = self.seconds, len(self.start)
        blocks = max(1, count // _LOCAL)
        size = count // blocks
        medians = np.median(seconds[: blocks * size].reshape(blocks, size), axis=1)
        # Next to a change of pace, the slower pace is the usual one.
        medians = np.maximum.reduce([medians, np.r_[medians[1:], 0], np.r_[0, medians[:-1]]])
        usual = medians[np.minimum(np.arange(count) // size, blocks - 1)]
        stalled = (seconds > STALL * usual) & (seconds - usual > _SHORTEST_STALL_S)
        rows = np.flatnonzero(stalled & self.process.steady)
        return Stalls(rows, (seconds - usual)[rows])

    def growth(self, rows: Ints, usual_rows: Ints) -> dict[str, float]:
        """By how much each phase's mean is longer in some cycles than in others. Largest first."""
        spent = by_phase(self.process.loop_own_times)
        grown = {}
        for phase in sorted(self.phases, key=lambda name: -spent[name])[:8]:
            seconds = self.of_phase(phase)
            grown[phase] = float(seconds[rows].mean() - seconds[usual_rows].mean())
        return dict(sorted(grown.items(), key=lambda item: -item[1]))
