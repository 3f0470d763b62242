"""What the training loader did, which waiting time hides: the making of each batch."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stepwatch._analysis import lines
from stepwatch._analysis.events.backdated import Counter
from stepwatch._analysis.events.positions import covered
from stepwatch._analysis.process import Process
from stepwatch._analysis.training import Training
from stepwatch._runfile import phases
from stepwatch._runfile.columns import Floats, Ints

BUSY = 0.7  # work that has a core for this share of its time is limited by CPU
_FEWEST_HAND_OVERS = 5

Batches = NDArray[np.void]

# For a run that had no workers to show them. Measured with PyTorch on a two-core Linux machine.
_FORK_S, _FORK_S_PER_GB, _STOP_S = 0.007, 0.008, 0.005


@dataclass(frozen=True)
class BatchCosts:
    """One entry a step, as if no process had had to wait for a core. None is not measured."""

    seconds: Floats
    cpu_share: float | None
    gil_share: float
    start_s: float | None = None  # until a new worker's first batch is begun
    hand_over_s: float | None = None
    busy_hand_over_s: float | None = None  # from a worker that is making its next batch

    @property
    def cores_each(self) -> float:
        return 1.0 if self.cpu_share is None else self.cpu_share


def training_workers(training: Training, workers: list[Process]) -> list[Process]:
    """Returns those that made most of their batches for this training's steps."""
    table, found = training.table, []
    validations = table.occasions[table.tree.booked_to(phases.VALIDATION)[table.occasions.node]]
    for worker in workers:
        ends = worker.batches_made.end
        counts = (ends > table.steps.host_start[0]) & (ends <= table.steps.cycle_end[-1])
        if len(ends) and (counts & ~covered(ends, validations.start, validations.end)).mean() > 0.5:
            found.append(worker)
    return found


def in_the_loop(training: Training, has_no_workers: bool) -> BatchCosts | None:
    """A wait in which the thread was itself at work is the making, with nothing hidden."""
    steps, nodes = training.table.steps, training.table.tree.waiting()
    wall = int(steps.loading_ns.sum())
    delayed = min(0.9, (training.rate(Counter.RUN_DELAY_MS) or 0.0) / 1e3)
    cpu_share = min(1.0, int(steps.loading_cpu_ns.sum()) / wall / (1 - delayed)) if wall else 0.0
    if not (has_no_workers or cpu_share >= BUSY):
        return None
    seconds = steps.host_wait_ns / 1e9
    if (seconds == 0).mean() > 0.3:  # a trainer fetches an update's batches all at once
        seconds = np.full(len(seconds), seconds.mean())
    held = lines.gil_share([lines.in_loop(training, nodes)])
    return BatchCosts(seconds, cpu_share if wall else None, cpu_share / 2 if held is None else held)


def in_workers(training: Training, workers: list[Process], count: int) -> BatchCosts | None:
    """None unless the workers' batches can be matched with the steps."""
    steps = training.table.steps
    made = np.concatenate([_batches_of(worker, steps.cycle_end[-1]) for worker in workers])
    made = made[np.argsort(made["end"])]
    firsts = np.flatnonzero(steps.opens_pass | (np.arange(len(steps)) == 0))
    step_began = steps.host_start
    cuts = np.searchsorted(made["end"], step_began[firsts[1:]])
    rows, starts = np.full(len(step_began), -1), []
    lasts, bounds = [*firsts[1:], len(rows)], [0, *cuts, len(made)]
    for first, last, low, high in zip(firsts, lasts, bounds, bounds[1:], strict=False):
        order = low + _as_delivered(made["worker"][low:high])[: last - first]
        rows[first : first + len(order)] = order
        if len(fresh := made["began"][low:high][made["is_first"][low:high]]):
            starts.append(max(0.0, float(fresh.mean() - step_began[first]) / 1e9))
    matched = rows >= 0
    if matched.mean() < 0.8 or len(made) > 1.25 * len(rows) + 4 * count * len(firsts):
        return None

    cpu = np.minimum(made["cpu"], made["end"] - made["began"]) / 1e9
    off_cpu = (made["end"] - made["began"]) / 1e9 - cpu
    delay = sum(worker.highest(Counter.RUN_DELAY_MS) for worker in workers) / 1e3
    delay *= len(made) / sum(worker.batch_count for worker in workers)
    seconds = cpu + off_cpu * max(0.0, 1 - delay / max(float(off_cpu.sum()), 1e-9))
    cpu_share = float(made["cpu"].sum()) / 1e9 / max(float(seconds.sum()), 1e-9)

    received = step_began + steps.host_wait_ns
    asked = np.maximum(step_began, made["end"][rows])
    hand_over = (received - asked) / 1e9
    known = matched & (hand_over > 0) & ~steps.opens_pass
    busy = _busy_share(made, made["worker"][rows], asked, received)
    held = lines.gil_share(lines.in_workers(workers[:64]))
    return BatchCosts(
        np.where(matched, seconds[rows], seconds.mean()),
        cpu_share,
        min(1.0, cpu_share) / 2 if held is None else held,
        float(np.median(starts)) if starts else None,
        _median(hand_over[known & (busy < 0.1)]),
        _median(hand_over[known & (busy > 0.6)]),
    )


def _busy_share(made: Batches, worker: Ints, starts: Ints, ends: Ints) -> Floats:
    """How much of each interval its worker spent in making batches."""
    busy, origin = np.zeros(len(starts)), starts[0]
    for number in np.unique(worker):
        own, rows = made[made["worker"] == number], worker == number
        edges = np.column_stack((own["began"], own["end"])).ravel() - origin
        so_far = np.repeat(np.append(0, np.cumsum(own["end"] - own["began"])), 2)[1:-1]
        busy[rows] = np.diff(
            np.interp([starts[rows] - origin, ends[rows] - origin], edges, so_far), axis=0
        )[0]
    share: Floats = busy / np.maximum(ends - starts, 1)
    return share


def _median(seconds: Floats) -> float | None:
    return float(np.median(seconds)) if len(seconds) >= _FEWEST_HAND_OVERS else None


def _batches_of(worker: Process, until: int) -> Batches:
    own = worker.batches_made[worker.batches_made.end <= until]
    fields = [(name, np.int64) for name in ("began", "end", "cpu", "worker")]
    made = np.zeros(len(own), [*fields, ("is_first", bool)])
    made["began"], made["end"] = own.end - own.ns, own.end
    made["cpu"], made["worker"] = own.cpu_ns, worker.worker_number
    made["is_first"][:1] = True
    return made


def _as_delivered(worker: Ints) -> Ints:
    """Batches are taken from the workers in turn."""
    by_worker = np.argsort(worker, kind="stable")
    turn = np.arange(len(worker)) - np.searchsorted(worker[by_worker], worker[by_worker])
    return by_worker[np.argsort(turn, kind="stable")]


class WorkerStarts:
    def __init__(self, training: Training, ends_s: float) -> None:
        process = training.process
        self.ends_s = ends_s  # the waits that find a pass exhausted
        self._each_end_s = ends_s / max(1, int(training.table.steps.opens_pass.sum()))
        self._recorded, self._forks = process.loader.num_workers, process.loader.forks
        self._fork_s = _FORK_S + _FORK_S_PER_GB * process.highest(Counter.MEMORY_MIB) / 1024
        self._import_s = process.table.own_times.get((phases.STARTUP,), 0.0)

    def of(self, workers: int, making: BatchCosts, cores: float) -> float:
        def usual(count: int) -> float:
            importing = 0.0 if self._forks else self._import_s * max(1.0, count / cores)
            return (self._fork_s + _STOP_S) * (count + 1) + importing

        if not self._recorded or making.start_s is None:
            return usual(workers)
        return (making.start_s + self._each_end_s) * usual(workers) / usual(self._recorded)
