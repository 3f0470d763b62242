"""Records that other threads made afterwards: samples, pauses, metrics and counters."""

from __future__ import annotations

import enum
from dataclasses import dataclass

import numpy as np

from stepwatch._analysis.events.timeline import Timeline
from stepwatch._runfile import ops
from stepwatch._runfile.columns import Flags, Floats, Ints, Table, constant, narrow
from stepwatch._runfile.records import Records


class Counter(enum.IntEnum):
    CPU_MS = ops.CPU_TIME
    MEMORY_MIB = ops.MEMORY
    MEMORY_PEAK_MIB = ops.MEMORY_PEAK
    CHILDREN_MEMORY_MIB = ops.CHILDREN_MEMORY
    DEVICE_ALLOCATED_BYTES = ops.DEVICE_ALLOCATED
    DEVICE_RESERVED_BYTES = ops.DEVICE_RESERVED
    DISK_READ_KIB = ops.DISK_READ
    RUN_DELAY_MS = ops.RUN_DELAY
    DEVICE_MEMORY_BYTES = ops.DEVICE_MEMORY
    DEVICE_USE_PERCENT = ops.DEVICE_USE


@dataclass(frozen=True)
class Readings(Table):
    time: Ints
    counter: Ints
    value: Ints


@dataclass(frozen=True)
class StackSamples(Table):
    time: Ints
    at: Ints
    site: Ints
    weight: Ints
    held: Flags  # Python code held the GIL
    is_ahead: Flags  # of its device, which was still at an earlier phase: then it costs nothing


@dataclass(frozen=True)
class Collections(Table):
    at: Ints
    ns: Ints


@dataclass(frozen=True)
class LoggedValues(Table):
    at: Ints
    name: Ints
    value: Floats


@dataclass(frozen=True)
class BatchesMade(Table):
    end: Ints
    at: Ints  # halfway through
    ns: Ints
    cpu_ns: Ints

    def are_slow(self) -> Flags:
        """Returns which took twice as long as usual. There must be some batches."""
        slow: Flags = self.ns >= 2 * np.median(self.ns)
        return slow


@dataclass(frozen=True)
class Padding(Table):
    at: Ints
    tokens: Ints
    padded: Ints


def readings(records: Records) -> Readings:
    own = records[records.op >= min(Counter)].of(*Counter)
    return Readings(own.time, own.op.astype(np.int64), own.value)


def track_of(records: Records) -> Ints:
    """Returns the thread that each is about: 0 for the training thread, and -1 for none."""
    subject = records.subject.astype(np.int64)
    track = np.where(records.are(ops.METRIC, ops.GC_PAUSE, ops.LOADED, ops.PADDING), 0, -1)
    track = np.where(records.are(ops.LINE, ops.LEAK), subject >> 16, track)
    return np.where(records.are(ops.DEVICE_LAG, ops.SKIPPED, ops.OUTER_LOOP), subject, track)


def line_samples(records: Records, timeline: Timeline) -> StackSamples:
    own = records.of(ops.LINE)
    at = timeline.position_at(own.time + 1)
    site = (own.subject & 0xFFFF).astype(np.int64)
    is_ahead = timeline.time[at] > own.time
    return StackSamples(own.time, at, site, own.value >> 1, own.value & 1 > 0, is_ahead)


def padding(records: Records, timeline: Timeline) -> Padding:
    own = records.of(ops.PADDING)
    return Padding(timeline.position_at(own.time + 1), own.subject.astype(np.int64), own.value)


def collections(records: Records, timeline: Timeline) -> Collections:
    own = records.of(ops.GC_PAUSE)
    at, ns = timeline.position_at(own.time - 1000), own.value * 1000
    behind = timeline.time[at] > timeline.host_time[at]  # a busy device hides a pause
    return Collections(at, np.where(behind, np.clip(own.time - timeline.time[at], 0, ns), ns))


def logged_values(records: Records, timeline: Timeline) -> LoggedValues:
    own = records.of(ops.METRIC)
    own = own[np.argsort(own.time, kind="stable")]  # values from a device arrive late
    at = timeline.position_at(own.time)
    return LoggedValues(at, own.subject.astype(np.int64), own.value.view(np.float64))


def batches_made(records: Records, timeline: Timeline | None = None) -> BatchesMade:
    own = records.of(ops.LOADED)
    ns = own.subject.astype(np.int64) * 1000
    at = timeline.position_at(own.time - ns // 2) if timeline else constant(0, len(ns))
    return BatchesMade(own.time, at, narrow(ns), narrow(own.value * 1000))
