"""What a device did in a trace: its kernels, its idle time, and communication that nothing hid."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np

from stepwatch._analysis.trace.trace_file import Trace, TraceEvents
from stepwatch._runfile.columns import Flags, Floats

_COMMUNICATION = re.compile(r"[nr]ccl.*Kernel", re.IGNORECASE)
_COPY = re.compile(r"Memcpy|Memset|dma")


@dataclass(frozen=True)
class DeviceTime:
    """From the start of the first kernel to the end of the last."""

    span_s: float
    idle_s: float
    compute_s: float
    communication_s: float
    overlap: float | None  # the share of the communication during which something was computed


def exclusive_s(kernels: TraceEvents) -> Floats:
    """Returns each kernel's time beyond the end of all that began before it."""
    ends = kernels.start + kernels.length
    before = np.append(-np.inf, np.maximum.accumulate(ends))[:-1]
    exclusive: Floats = np.maximum(ends - np.maximum(kernels.start, before), 0.0)
    return exclusive


def busy_until(kernels: TraceEvents, times: Floats) -> Floats:
    """Returns how long any of the kernels had run by each of these moments."""
    own = exclusive_s(kernels)
    ends, own = (kernels.start + kernels.length)[own > 0], own[own > 0]
    if not len(own):
        return np.zeros(len(times))
    total = np.cumsum(own)
    edges, sums = np.column_stack((ends - own, ends)), np.column_stack((total - own, total))
    busy: Floats = np.interp(times, edges.ravel(), sums.ravel())
    return busy


def communicates(trace: Trace, kernels: TraceEvents) -> Flags:
    return _named(trace, kernels, _COMMUNICATION)


def _named(trace: Trace, kernels: TraceEvents, pattern: re.Pattern[str]) -> Flags:
    found: Flags = np.array([bool(pattern.match(name)) for name in trace.names])[kernels.name]
    return found


def device_time(trace: Trace, kernels: TraceEvents) -> DeviceTime | None:
    """Returns the figures of some kernels, or None if there are none."""
    if not len(kernels):
        return None
    sends = communicates(trace, kernels)
    computes = ~sends & ~_named(trace, kernels, _COPY)
    busy, computing, sending, either = (
        float(exclusive_s(one).sum())
        for one in (kernels, kernels[computes], kernels[sends], kernels[computes | sends])
    )
    span = float((kernels.start + kernels.length).max() - kernels.start[0])
    overlap = (computing + sending - either) / sending if sending else None
    return DeviceTime(span, span - busy, computing, sending, overlap)
