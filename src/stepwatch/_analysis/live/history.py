"""What a running job has done so far, in a digest whose size doesn't grow with the job."""

from __future__ import annotations

import copy

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from stepwatch._analysis.booking.process import Process, Seconds, by_phase
from stepwatch._analysis.cycles import STALL
from stepwatch._analysis.live import stalls
from stepwatch._analysis.live.tallies import EpochTallies
from stepwatch._runfile import phases
from stepwatch._runfile.tracks import Flags, Ints

RECENT_STEPS = 4096
_RECENT_EVENTS = 256
_LOCAL = 7  # a step is judged against the median of this many before it
_AT_AN_EPOCHS_EDGE = 1.5  # a stall is expected there, so less counts as one
_RECURRING = (phases.VALIDATION, phases.CHECKPOINT)
_NOT_RECURRING = (phases.COMPILE, phases.PAUSED, phases.UNRECORDED)

Events = list[tuple[int, float]]  # after which step, and for how many seconds


class History:
    """A step's cycle lasts until the next step starts. It is a base time, plus any events."""

    def __init__(self) -> None:
        self.steps = 0
        self.loop_start: int | None = None
        self.last_start = 0  # of the last step
        self.last_rows = 0  # steps in it, if several were fused
        self.idle_since = 0.0  # seconds of pause and compiling since then
        self.base_s: Seconds = np.zeros(0)
        self.step_s: Seconds = np.zeros(0)
        self.sizes: Seconds = np.zeros(0)
        self.events: dict[str, Events] = {}
        self.spent: dict[str, float] = {}
        self.longest: stalls.Longest = {}
        self.latest: dict[str, float] = {}
        self.epochs = EpochTallies()
        self.loader: int | None = None  # the number of the one that it trains on
        self._cycle_s: Seconds = np.zeros(0)
        self._until: int | None = None  # the host time up to which all is absorbed

    def settle(self, process: Process, rows: int) -> None:
        """Absorbs the window up to the start of row `rows`, for good."""
        first, start = self._resume_at(process)
        if first < rows:
            end = int(process.steps.start[rows])
            self._absorb(process, first, rows, start, end)
            self._until = int(process.timeline.host_time[end])

    def with_the_rest(self, process: Process) -> History:
        """A copy that also holds the steps that later records may still change."""
        whole = copy.copy(self)
        for name in ("spent", "longest", "latest", "events", "epochs"):
            setattr(whole, name, copy.copy(getattr(self, name)))
        first, start = self._resume_at(process)
        whole._absorb(process, first, len(process.steps), start, process.timeline.last)
        return whole

    def _resume_at(self, process: Process) -> tuple[int, int]:
        if self._until is None:
            return 0, 0
        times, starts = process.timeline.host_time, process.steps.start
        first = int(np.searchsorted(times[starts], self._until))
        if first < len(starts) and times[starts[first]] == self._until:
            return first, int(starts[first])
        return first, min(int(np.searchsorted(times, self._until)), process.timeline.last)

    def _absorb(self, process: Process, first: int, rows: int, start: int, end: int) -> None:
        timeline, steps = process.timeline, process.steps
        edges = self.epochs.absorb(process, self.steps, first, rows, start, end)
        for key, longest in stalls.longest_stretches(process, start, end).items():
            self.longest[key] = max(longest, self.longest.get(key, 0))
        self.loader = min(process.loader_numbers, default=self.loader)
        for series in process.metrics:
            if series.mode == "train":
                self.latest[series.name] = float(series.value[-1])
        if first < rows:
            if self.loop_start is None:
                start = int(steps.start[first])
                self.loop_start = int(timeline.time[start])
            self._absorb_steps(process, first, rows, edges)
        if self.loop_start is not None:
            for phase, seconds in by_phase(timeline.own_times(start, end)).items():
                self.spent[phase] = self.spent.get(phase, 0.0) + seconds

    def _absorb_steps(self, process: Process, first: int, rows: int, edges: Ints) -> None:
        timeline, steps = process.timeline, process.steps
        starts, fused = steps.start[first:rows], steps.fused[first:rows]
        ends = np.append(steps.start, timeline.last)[first + 1 : rows + 1]
        number = self.steps + np.cumsum(fused)

        def seconds_in(*wanted: str) -> Seconds:
            return timeline.time_in(timeline.booked_to(*wanted), starts, ends) / 1e9

        apart = seconds_in(*_NOT_RECURRING)
        cycle = (timeline.time[ends] - timeline.time[starts]) / 1e9 - apart
        # The last cycle is still open: only its step is known, and that only if it is declared.
        closed = len(starts) - (rows == len(steps))
        for kind in _RECURRING:
            spent = seconds_in(kind)
            cycle -= spent
            self._add_events(kind, number[:closed], spent[:closed], spent[:closed] > 0)
        own = process.row_s[first:rows]
        known = len(starts) if process.declared or not self.steps + closed else closed
        cycle[closed:] = own[closed:]
        self._split_off_stalls(cycle[:known] / fused[:known], number, fused, edges - first)
        self.step_s = _recent(self.step_s, (own / fused)[:known])
        self.sizes = _recent(self.sizes, steps.size[first:rows] / fused)
        self.steps, self.last_rows = int(number[-1]), int(fused[-1])
        self.last_start, self.idle_since = int(timeline.time[starts[-1]]), float(apart[-1])

    def _split_off_stalls(self, cycle: Seconds, number: Ints, fused: Ints, edges: Ints) -> None:
        """A cycle far longer than those before it is their median, plus an event."""
        count = len(cycle)
        before = np.concatenate((np.full(_LOCAL, np.inf), self._cycle_s, cycle))
        local = np.sort(sliding_window_view(before[-count - _LOCAL :], _LOCAL)[:count])
        usual = local[:, _LOCAL // 2]
        opens, closes = np.isin(np.arange(count), edges), np.isin(np.arange(count), edges - 1)
        stalled = cycle > usual * np.where(opens | closes, _AT_AN_EPOCHS_EDGE, STALL)
        excess: Seconds = np.where(stalled, cycle - usual, 0.0) * fused[:count].astype(float)
        kinds = {"epoch start": opens, "epoch end": closes & ~opens, "stall": ~opens & ~closes}
        for kind, own in kinds.items():
            self._add_events(kind, number[:count], excess, stalled & own)
        self.base_s = _recent(self.base_s, np.where(stalled, usual, cycle))
        self._cycle_s = np.concatenate((self._cycle_s, cycle))[-_LOCAL:]

    def _add_events(self, kind: str, number: Ints, seconds: Seconds, happened: Flags) -> None:
        at = np.flatnonzero(happened)[-_RECENT_EVENTS:]
        if len(at):
            fresh = zip(number[at].tolist(), seconds[at].tolist(), strict=True)
            self.events[kind] = [*self.events.get(kind, []), *fresh][-_RECENT_EVENTS:]


def _recent(old: Seconds, new: Seconds) -> Seconds:
    return np.concatenate((old, new))[-RECENT_STEPS:]
