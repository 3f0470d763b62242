"""One step's time by line and operator. The rows add up to the step."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stepwatch._analysis.flops import data_sheet
from stepwatch._analysis.trace import kernels as on_device
from stepwatch._analysis.trace.attribution import PYTHON, RECOMPUTATION, HostTimeline, Row
from stepwatch._analysis.trace.trace_file import Kind, Trace, TraceEvents
from stepwatch._runfile.columns import Flags, Floats, Ints, sums
from stepwatch._runfile.phases import BACKWARD, FORWARD, SYNC
from stepwatch._runfile.trial_facts import IN_STEPWATCH, NOWHERE, Place, TrialFacts

ARITHMETIC, MEMORY, CALLS = "arithmetic", "memory", "calls"
_DISTURBED = 2.0  # times the median cycle: validation or saving fell into it
_AT_ITS_LIMIT = 0.3  # of an operator's time, that a peak must account for
_OVERHEAD_CALLS = 8  # a real call, on cold caches and from Python, costs up to so many bare ones
_LEAST_KEPT = 0.2  # of a row's time, once the profiler's cost is out
_MOST_KERNELS = 2000


@dataclass(frozen=True)
class KernelRow:
    name: str
    operator: str | None
    calls: float
    time_s: float


def cycles_of(trace: Trace) -> Floats:
    """Returns the start and end of each. A trace that marks no step is one."""
    marks, events = trace.of(Kind.STEP), trace.events[trace.events.kind != Kind.ALLOCATION]
    if marks.length.any():
        edges = np.append(marks.start, marks.start[-1] + marks.length[-1])
    elif len(marks) > 1:
        edges = marks.start
    else:
        edges = np.array([events.start[0], (events.start + events.length).max()])
    return np.column_stack((edges[:-1], edges[1:]))


def _launched_in(trace: Trace, cycles: Floats) -> TraceEvents:
    """Returns the kernels of all the cycles, however late the device got to them."""
    kernels, launches = trace.of(Kind.KERNEL), trace.of(Kind.LAUNCH)
    if len(cycles) == 1 or not len(launches):
        return kernels
    own = launches[(launches.start >= cycles[0, 0]) & (launches.start <= cycles[-1, 1])]
    return kernels[np.isin(kernels.link, own.link)]


class Profile:
    """Times and counts are for one step. Without `unprofiled_s`, they hold the profiler's cost.

    `backward_s` is the part of `unprofiled_s` that backward took, where that is known.
    """

    def __init__(
        self,
        trace: Trace,
        facts: TrialFacts,
        steps_a_cycle: float = 1.0,
        unprofiled_s: float | None = None,
        backward_s: float = 0.0,
    ) -> None:
        self.facts, self.places, self._trace = facts, facts.places, trace
        cycles = cycles_of(trace)
        lengths = cycles[:, 1] - cycles[:, 0]
        self._cycles = cycles[lengths <= _DISTURBED * np.median(lengths)]
        self.steps = max(1, round(len(self._cycles) * steps_a_cycle))
        self._host = host = HostTimeline(trace, self.places, self._cycles)
        self._kernels = (kernels := trace.of(Kind.KERNEL))[self._in_a_cycle(kernels.start)]
        self._kernel_owners = self._owners_of(self._kernels)
        self.profiled_s = float(np.diff(self._cycles).sum()) / self.steps
        self.step_s = unprofiled_s or self.profiled_s
        self.device_time = on_device.device_time(trace, _launched_in(trace, cycles))
        self._traced_steps = len(cycles) * steps_a_cycle
        self.order = host.order
        self._share_out(kernels, unprofiled_s is not None, backward_s)
        self.rows = [row for row in host.rows if row.seconds > 0]

    def _in_a_cycle(self, times: Floats) -> Flags:
        inside: Flags = np.searchsorted(self._cycles.ravel(), times, "right") % 2 > 0
        return inside

    def _owners_of(self, kernels: TraceEvents) -> Ints:
        """A kernel belongs to the operator that launched it, or to the one that it names."""
        host, launches = self._host, self._trace.of(Kind.LAUNCH)
        owners = np.full(len(kernels), host.row(NOWHERE, "[unknown]", FORWARD).number)
        if len(launches):
            launches = launches[np.argsort(launches.link)]
            at = np.minimum(np.searchsorted(launches.link, kernels.link), len(launches) - 1)
            is_known = launches.link[at] == kernels.link
            owners[is_known] = host.owners_at(launches.start[at[is_known]])
        for detail in np.unique(kernels.detail[kernels.detail > 0]).tolist():
            row = host.row(*self._trace.details[detail])
            owners[kernels.detail == detail] = row.number
            row.calls += int((kernels.detail == detail).sum())
        sends = on_device.communicates(self._trace, kernels)
        owners[sends] = host.row(NOWHERE, "communication", SYNC).number
        return owners

    def _share_out(self, all_kernels: TraceEvents, is_measured: bool, backward_s: float) -> None:
        """A moment goes to the kernel that runs. While none does, it goes to the host's work."""
        host, kernels, count = self._host, self._kernels, len(self._host.rows)
        times = np.union1d(host.times[1:], self._cycles)
        owners, inside = host.owners_at(times[:-1]), self._in_a_cycle(times[:-1])
        idle = np.diff(times - on_device.busy_until(all_kernels, times))
        idle_s = sums(owners[inside], np.maximum(idle[inside], 0.0), count) / self.steps
        sends = on_device.communicates(self._trace, kernels)
        busy = np.zeros(len(kernels))
        busy[~sends] = on_device.exclusive_s(kernels[~sends])
        if sends.any():
            exposed = on_device.exclusive_s(kernels).sum() - busy.sum()
            busy[sends] = exposed / sends.sum()
        busy_s = sums(self._kernel_owners, busy, count) / self.steps
        is_own = np.array([row.place == IN_STEPWATCH for row in host.rows])
        idle_s[is_own] = busy_s[is_own] = 0.0
        events = np.bincount(owners[inside], minlength=count) * ~is_own * is_measured
        in_backward = np.array([row.phase in (BACKWARD, RECOMPUTATION) for row in host.rows])
        # The profiler may slow one pass far more, as when its records keep malloc from reusing.
        if not (backward_s and events[in_backward].any()):
            in_backward[:], backward_s = False, 0.0
        for own, whole_s in ((in_backward, backward_s), (~in_backward, self.step_s - backward_s)):
            idle_s[own], busy_s[own] = _fitted(idle_s[own], busy_s[own], events[own], whole_s)
        for row, waited, worked in zip(host.rows, idle_s, busy_s, strict=True):
            row.seconds, row.idle_s = float(waited + worked), float(waited) * bool(len(kernels))
            row.calls, row.flops = row.calls / self.steps, row.flops / self.steps
            row.traffic /= self.steps

    @cached_property
    def peaks(self) -> dict[str, float]:
        """FLOPs a second, by precision: as measured, or else from the device's data sheet."""
        return self.facts.flops_per_s or data_sheet(self.facts.device)

    def least_s(self, rows: list[Row]) -> float:
        """Returns the time that their products would take at the peak. Some kernels beat it."""
        return sum(min(r.seconds, r.flops / self.peaks.get(r.precision, np.inf)) for r in rows)

    def limit_of(self, rows: list[Row]) -> str | None:
        """Returns what limits some calls, if anything accounts for much of their time."""
        seconds, facts = seconds_of(rows), self.facts
        if self.least_s(rows) >= _AT_ITS_LIMIT * seconds:
            return ARITHMETIC
        if all(row.name == PYTHON for row in rows):
            return None
        if sum(row.idle_s for row in rows) > seconds / 2:
            return CALLS
        calls_s = sum(row.calls for row in rows) * (facts.call_s or 0.0) * _OVERHEAD_CALLS
        if calls_s >= seconds and not self.device_time:
            return CALLS
        traffic_s = sum(row.traffic for row in rows) / (facts.bytes_per_s or np.inf)
        return MEMORY if traffic_s >= _AT_ITS_LIMIT * seconds else None

    @cached_property
    def repeats(self) -> dict[tuple[str, int], float]:
        """By file and line, how often it runs in a step."""
        found = defaultdict[tuple[str, int], float](float)
        for number, runs in self.facts.line_runs.items():
            place = self.places[int(number)]
            found[place.file, place.line] += runs / self._traced_steps
        return found

    def chain(self, number: int) -> Iterator[Place]:
        """Yields a place and its callers, innermost first."""
        while number != NOWHERE:
            yield (place := self.places[number])
            number = place.caller

    def kernel_rows(self) -> list[KernelRow]:
        """One for each name, costliest first, with the operator that has most of its time."""
        kernels, rows, found = self._kernels, self._host.rows, []
        total = np.bincount(kernels.name, kernels.length)
        for name in np.argsort(-total)[: min(_MOST_KERNELS, np.count_nonzero(total))].tolist():
            own = kernels.name == name
            owner = rows[np.bincount(self._kernel_owners[own], kernels.length[own]).argmax()]
            operator = None if owner.name.startswith("[") else owner.name
            each = float(own.sum() / self.steps), float(total[name] / self.steps)
            found.append(KernelRow(self._trace.names[name], operator, *each))
        return found


def _fitted(idle_s: Floats, busy_s: Floats, events: Ints, whole_s: float) -> tuple[Floats, Floats]:
    """Returns times that add up to the whole. The profiler costs the host alike for each event."""
    excess = max(0.0, idle_s.sum() + busy_s.sum() - whole_s)
    idle_s = np.maximum(idle_s - excess * events / max(1, events.sum()), _LEAST_KEPT * idle_s)
    scale = whole_s / max(idle_s.sum() + busy_s.sum(), 1e-12)
    return idle_s * scale, busy_s * scale


def seconds_of(rows: list[Row]) -> float:
    return sum(row.seconds for row in rows)
