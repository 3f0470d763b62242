"""CPU, memory, disk reads and garbage collection."""

from __future__ import annotations

from typing import Any

import numpy as np

from stepwatch._analysis.booking.process import Process, Seconds
from stepwatch._analysis.booking.timeline import aside
from stepwatch._runfile import ops, phases
from stepwatch._runfile.reader import ProcessFile
from stepwatch._runfile.tracks import Ints


def in_loop(process: Process, op: int) -> tuple[Ints, Ints]:
    """The times and values of the samples that fall within the loop."""
    times, marks = aside(process.file, op)
    start, end = process.timeline.time[list(process.loop or (0, process.timeline.last))]
    within = (start <= times) & (times <= end)
    return times[within], marks.value[within]


def rate_in_loop(process: Process, op: int) -> float | None:
    """How fast a counter grew, in its unit a second."""
    times, values = in_loop(process, op)
    if len(times) < 2 or not np.ptp(times):
        return None
    return float(np.ptp(values) / np.ptp(times) * 1e9)


def final_count(file: ProcessFile, op: int) -> int:
    return int(aside(file, op)[1].value.max(initial=0))


def cores_of(process: Process) -> float | None:
    cores = process.file.merged("process").get("cores")
    return float(cores) if cores else None


def gc_pauses(process: Process) -> tuple[Ints, Seconds]:
    """For each pause in the loop, the record after which it came, and its length."""
    times, microseconds = in_loop(process, ops.GC_PAUSE)
    timeline = process.timeline
    at = timeline.record_before(times - 1000)
    seconds = microseconds / 1e6
    if timeline.time is not timeline.host_time:  # a pause costs nothing while the device is busy
        seconds = np.minimum(seconds, np.maximum(times - timeline.time[at], 0) / 1e9)
    counts = ~timeline.booked_to(phases.PAUSED, phases.UNRECORDED)[timeline.node[at]]
    return at[counts], seconds[counts]


def figures(process: Process, workers: list[ProcessFile]) -> dict[str, Any]:
    memory, cpu = final_count(process.file, ops.MEMORY), rate_in_loop(process, ops.CPU_TIME)
    reads = rate_in_loop(process, ops.DISK_READ)
    loop_s = process.loop_s or process.wall_s or 1.0

    def of_workers(op: int) -> float:
        return sum(final_count(file, op) for file in workers) / loop_s

    if reads is not None:
        reads = 1024 * (reads + of_workers(ops.DISK_READ))
    return {
        "cores": cores_of(process),
        "cores_used": None if cpu is None else cpu / 1e3,
        "workers_cores_used": of_workers(ops.CPU_TIME) / 1e3 if workers else None,
        "peak_memory_bytes": memory << 20 or None,
        "disk_read_bytes_per_s": reads,
        "gc_s": float(gc_pauses(process)[1].sum()) if cores_of(process) else None,
    }
