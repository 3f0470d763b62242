"""The host's and the device's memory: the peaks, and whether it grows without end."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from stepwatch._analysis.events.backdated import Counter, Readings
from stepwatch._analysis.events.positions import covered
from stepwatch._analysis.results import DeviceMemory, HostMemory, Memory
from stepwatch._analysis.training import Training
from stepwatch._runfile import notes, phases
from stepwatch._runfile.columns import Ints

HOST, DEVICE, LOOP = "host", "device", "loop"
_MIB = 1 << 20
_PARTS = 5  # of the loop; the first, in which caches fill, doesn't count
_LEAST_BYTES, _LEAST_SHARE = 64 << 20, 0.1  # allocators creep by less


@dataclass(frozen=True)
class Growth:
    of: str  # HOST or DEVICE
    first_bytes: int
    last_bytes: int
    seconds: float
    full_in_s: float | None
    phase: str  # in which most of it came


def growth_of(training: Training) -> list[Growth]:
    process, file = training.process, training.process.file
    children = process.readings_of(Counter.CHILDREN_MEMORY_MIB).value[-1:].sum() * _MIB
    host_limit = file.note(notes.MemoryLimit).host
    on_device = training.readings(Counter.DEVICE_ALLOCATED_BYTES)
    on_device = on_device if len(on_device) else training.readings(Counter.DEVICE_MEMORY_BYTES)
    on_host = training.readings(Counter.MEMORY_MIB)
    # Beside what has piled up, a step needs its own room on a device.
    step = process.highest(Counter.DEVICE_MEMORY_BYTES) - int(on_device.value[-1:].sum())
    device_limit = file.note(notes.Device).memory
    found = (
        _growth(training, HOST, on_host, _MIB, host_limit and host_limit - int(children)),
        _growth(training, DEVICE, on_device, 1, device_limit and device_limit - step),
    )
    return [one for one in found if one]


def _growth(
    training: Training, of: str, readings: Readings, unit: int, limit: int | None
) -> Growth | None:
    table = training.table
    # A compiler keeps what it has made, and that ends with the last compile.
    compiled = table.steps.cycle_end[table.seconds_of(phases.COMPILE) > 0].max(initial=0)
    readings = readings[readings.time > compiled]
    times, values = readings.time, readings.value * unit
    if len(values) < _PARTS or not len(table):
        return None
    # By its floor: what is freed again, such as a validation's buffers, is no growth.
    parts = np.array_split(np.arange(len(values)), _PARTS)
    lows = [part[values[part].argmin()] for part in parts[1:]]
    floors, seconds = values[lows], float(np.ptp(times[lows])) / 1e9
    grown = int(floors[-1] - floors[0])
    is_steady = seconds and (np.diff(floors) > grown / (3 * _PARTS)).all()
    # One that has levelled off since the last floor was a cache.
    rest_s = (times[-1] - times[lows[-1]]) / 1e9
    goes_on = is_steady and values[-1] - floors[-1] >= 0.3 * grown / seconds * rest_s
    if not goes_on or grown < max(_LEAST_BYTES, _LEAST_SHARE * floors[0]):
        return None
    in_phase = _phases_at(training, times[1:])
    rises = {name: np.diff(values)[in_phase == name].sum() for name in set(in_phase.tolist())}
    full_in_s = max(0.0, (limit - int(values[-1])) * seconds / grown) if limit else None
    phase = max(rises, key=rises.__getitem__)
    return Growth(of, int(floors[0]), int(floors[-1]), seconds, full_in_s, phase)


def _phases_at(training: Training, times: Ints) -> np.ndarray[tuple[int], np.dtype[np.object_]]:
    table = training.table
    found = np.full(len(times), phases.OTHER, object)
    if len(table):
        found[:] = LOOP
        found[times < table.steps.start[0]] = phases.STARTUP
        found[times > table.steps.cycle_end[-1]] = phases.SHUTDOWN
    for name in (phases.COMPILE, phases.VALIDATION, phases.CHECKPOINT):
        own = table.occasions[table.tree.booked_to(name)[table.occasions.node]]
        found[covered(times, own.start, own.end)] = name
    return found


def _by_phase(
    training: Training, now: Readings, peaks: Readings, more: Ints | int = 0
) -> dict[str, int]:
    """A peak that has risen since the last reading was reached in between."""
    values = now.value.copy()
    if len(peaks) == len(now):
        values[1:] = np.where(np.diff(peaks.value) > 0, peaks.value[1:], values[1:])
    # A reading is booked to the moment halfway since the one before it.
    in_phase = _phases_at(training, now.time - np.diff(now.time, prepend=now.time[:1]) // 2)
    values += more
    return {name: int(values[in_phase == name].max()) for name in dict.fromkeys(in_phase.tolist())}


def memory_of(training: Training) -> Memory:
    process, host, device = training.process, None, None
    full = {one.of: one.full_in_s for one in growth_of(training)}
    if len(now := process.readings_of(Counter.MEMORY_MIB)):
        children = process.readings_of(Counter.CHILDREN_MEMORY_MIB)
        beside = np.interp(now.time, children.time, children.value, left=0) if len(children) else 0
        peaks, limit = (
            process.readings_of(Counter.MEMORY_PEAK_MIB),
            process.file.note(notes.MemoryLimit),
        )
        in_mib = _by_phase(training, now, peaks, np.asarray(beside).astype(np.int64))
        by_phase = {name: size * _MIB for name, size in in_mib.items()}
        workers = process.highest(Counter.CHILDREN_MEMORY_MIB) * _MIB or None
        peak = max(by_phase.values())
        host = HostMemory(peak, limit.host, by_phase, full.get(HOST), workers, limit.set_by)
    if peak := process.highest(Counter.DEVICE_MEMORY_BYTES):
        peaks = process.readings_of(Counter.DEVICE_MEMORY_BYTES)
        now = process.readings_of(Counter.DEVICE_ALLOCATED_BYTES)
        in_use = np.interp(peaks.time, now.time, now.value) if len(now) else peaks.value
        by_phase = _by_phase(training, peaks.replace(value=in_use.astype(np.int64)), peaks)
        if max(by_phase.values()) < peak:  # it came before the first reading
            by_phase[next(iter(by_phase))] = peak
        reserved = process.highest(Counter.DEVICE_RESERVED_BYTES) or None
        capacity = process.file.note(notes.Device).memory
        device = DeviceMemory(peak, capacity, by_phase, full.get(DEVICE), reserved)
    return Memory(host, device)
