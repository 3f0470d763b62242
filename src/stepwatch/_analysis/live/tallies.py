"""The recent epochs of a running job: their steps, their time and their metrics."""

from __future__ import annotations

import copy
from dataclasses import dataclass, field

import numpy as np

from stepwatch._analysis.booking.epochs import declared_epochs
from stepwatch._analysis.booking.process import Process
from stepwatch._runfile.tracks import Ints

_RECENT_EPOCHS = 64


@dataclass
class EpochTally:
    number: int
    first_step: int
    began: int
    steps: int = 0
    step_s: float = 0.0
    ended: int | None = None
    sums: dict[tuple[str, str], tuple[float, float]] = field(default_factory=dict)


class EpochTallies:
    """It replaces its parts and never changes them, so a shallow copy is independent."""

    def __init__(self) -> None:
        self.latest: EpochTally | None = None
        self.closed: list[EpochTally] = []
        self.count = 0  # of all that were ever closed
        self._are_declared = False

    def absorb(
        self, process: Process, steps_before: int, first: int, rows: int, start: int, end: int
    ) -> Ints:
        """Takes some rows, and the records that hold them. Returns the rows that start epochs."""
        timeline, steps = process.timeline, process.steps
        declared = declared_epochs(timeline)
        self._are_declared |= declared is not None
        opens: list[tuple[int, int | None]] = []
        if declared is not None:
            opens = list(zip(declared.start.tolist(), declared.number.tolist(), strict=True))
        elif not self._are_declared:
            opens = [(at, None) for at in steps.start[steps.opens_pass].tolist()]
        edges = np.searchsorted(steps.end, [at for at, _ in opens], "right").astype(np.int64)
        stops = process.epoch_ends()
        done = steps_before + np.append(0, np.cumsum(steps.fused[first:rows]))
        row, position = first, start
        within = [
            (at, n, edge)
            for (at, n), edge in zip(opens, edges.tolist(), strict=True)
            if start <= at < end
        ]
        for at, number, edge in [*within, (end, None, rows)]:
            edge = min(max(edge, row), rows)
            self._add(process, row, edge, position, at)
            stop = int(np.searchsorted(stops, position))
            if stop < len(stops) and stops[stop] <= at:
                self._close(int(timeline.time[stops[stop]]))
            if at < end:
                self._close(int(timeline.time[at]))
                self.latest = EpochTally(
                    number or self.count + 1,
                    int(done[edge - first]),
                    int(timeline.time[at]),
                )
            row, position = edge, at
        return edges

    def _add(self, process: Process, first: int, rows: int, start: int, end: int) -> None:
        if self.latest is None or self.latest.ended is not None:
            return
        self.latest = tally = copy.copy(self.latest)
        tally.steps += int(process.steps.fused[first:rows].sum())
        tally.step_s += float(process.row_s[first:rows].sum())
        tally.sums = dict(tally.sums)
        for series in process.metrics:
            own = slice(*np.searchsorted(series.position, (start, end)))
            if own.stop > own.start:
                total, weight = tally.sums.get((series.mode, series.name), (0.0, 0.0))
                total += float(series.value[own] @ series.weight[own])
                tally.sums[series.mode, series.name] = total, weight + series.weight[own].sum()

    def _close(self, time: int) -> None:
        if self.latest is not None and self.latest.ended is None:
            self.latest = copy.copy(self.latest)
            self.latest.ended = time
            self.closed = [*self.closed[1 - _RECENT_EPOCHS :], self.latest]
            self.count += 1
