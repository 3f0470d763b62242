"""What a training used of its machine and its device, what others took, and what it compiled."""

from __future__ import annotations

import numpy as np

from stepwatch._analysis import device_time
from stepwatch._analysis.events.backdated import Counter
from stepwatch._analysis.events.lookups import LOST, names_of
from stepwatch._analysis.process import Process
from stepwatch._analysis.results import Compiled, DeviceUse, SystemUse
from stepwatch._analysis.table.step_table import Compiles
from stepwatch._analysis.training import Training
from stepwatch._runfile import notes
from stepwatch._runfile.columns import Floats, Ints

_LEAST_DELAY = 0.2  # of an interval; a quiet machine's scheduler takes a few percent
_OWN_DOING = 0.8  # a job that uses this share of its cores waits for its own threads


def system(training: Training, workers: list[Process]) -> SystemUse:
    process = training.process
    cpu, reads = training.rate(Counter.CPU_MS), training.rate(Counter.DISK_READ_KIB)
    loop_s = training.loop_s or process.wall_s or 1.0

    def of_workers(counter: Counter) -> float:
        return sum(worker.highest(counter) for worker in workers) / loop_s

    if reads is not None:
        reads = 1024 * (reads + of_workers(Counter.DISK_READ_KIB))
    return SystemUse(
        cores=process.cores,
        cores_used=None if cpu is None else cpu / 1e3,
        workers_cores_used=of_workers(Counter.CPU_MS) / 1e3 if workers else None,
        peak_memory_bytes=process.highest(Counter.MEMORY_MIB) << 20 or None,
        disk_read_bytes_per_s=reads,
        gc_s=int(training.table.gc_pauses.ns.sum()) / 1e9 if process.cores else None,
    )


def device(training: Training) -> DeviceUse | None:
    noted, use = (
        training.process.file.note(notes.Device),
        training.readings(Counter.DEVICE_USE_PERCENT),
    )
    if not noted.name:
        return None
    return DeviceUse(
        name=noted.name,
        exact=noted.exact,
        peak_memory_bytes=training.process.highest(Counter.DEVICE_MEMORY_BYTES) or None,
        utilisation=float(use.value.mean()) / 100 if len(use) else None,
        indices=noted.indices,
        memory_bytes=noted.memory,
        idle=(idle := device_time.idle_time(training)),
        unfollowed_s=float(device_time.unfollowed_s(training).sum()) if idle else None,
    )


def compiled(process: Process, compiles: Compiles) -> list[Compiled]:
    """Costliest first. A count above 1 means recompiles."""
    names, found = names_of(process.file), []
    for name in np.unique(compiles.name).tolist():
        own = compiles[compiles.name == name]
        found.append(
            Compiled(names.get(name, LOST)[0], int(own.count.sum()), int(own.ns.sum()) / 1e9)
        )
    return sorted(found, key=lambda one: -one.time_s)


def contention_s(training: Training, workers: list[Process]) -> Floats:
    """Returns how long each cycle waited in the run queue while the job left cores to others."""
    process, steps = training.process, training.table.steps
    delay = process.readings_of(Counter.RUN_DELAY_MS)
    if len(delay) < 2 or not process.cores or (process.file.ranks or 1) > 1:
        return np.zeros(len(steps))
    seconds, waited = np.diff(delay.time) / 1e9, np.diff(delay.value) / 1e3
    used = sum(_cpu_s(one, delay.time) for one in (process, *workers))
    is_busy = (waited >= _LEAST_DELAY * seconds) & (used < _OWN_DOING * process.cores * seconds)
    if not is_busy.any():
        return np.zeros(len(steps))
    so_far = np.append(0, np.cumsum(np.minimum(waited, seconds) * is_busy))
    edges = np.append(steps.start, steps.cycle_end[-1:])
    lost: Floats = np.diff(np.interp(edges, delay.time, so_far))
    return lost


def run_queue_s(training: Training) -> float:
    """Returns how long the loop's main thread waited for a core, whoever had it."""
    delay, steps = training.process.readings_of(Counter.RUN_DELAY_MS), training.table.steps
    edges = steps.start[0], steps.cycle_end[-1]
    return float(np.ptp(np.interp(edges, delay.time, delay.value))) / 1e3 if len(delay) else 0.0


def _cpu_s(process: Process, times: Ints) -> Floats:
    cpu = process.readings_of(Counter.CPU_MS)
    known = np.append(process.file.start, cpu.time), np.append(0, cpu.value)
    used: Floats = np.diff(np.interp(times, *known)) / 1e3
    return used
