"""A model of one pass over a loader with workers, on a machine with only so many cores.

Workers make batches in turn, each a few ahead. The trainer takes them in order, pays for the
hand-over, and does its step. When more want a core than there are, all slow down alike.
"""

from __future__ import annotations

import functools
import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Setup:
    workers: int
    depth: int  # batches that each may be ahead
    cores: float
    worker_cores: float  # what each uses while it is at work
    trainer_cores: float
    hand_over_s: float
    busy_hand_over_s: float


@functools.lru_cache(4096)
def _speeds(setup: Setup, making: int, trainer_cores: float) -> tuple[float, float]:
    """Of a worker and of the trainer, where 1 is having all the CPU that it wants."""

    def speed(cores: float, stretch: float) -> float:
        return 1 / (1 + min(1.0, cores) * (stretch - 1))

    def used(stretch: float) -> float:
        workers = making * setup.worker_cores * speed(setup.worker_cores, stretch)
        return workers + trainer_cores * speed(trainer_cores, stretch)

    low, high = 1.0, 1e4 if used(1.0) > setup.cores else 1.0
    while high > 1.001 * low:
        middle = math.sqrt(low * high)
        low, high = (middle, high) if used(middle) > setup.cores else (low, middle)
    return speed(setup.worker_cores, high), speed(trainer_cores, high)


class _Pass:
    def __init__(self, setup: Setup, making_s: Sequence[float]) -> None:
        self.now = 0.0
        self._setup, self._making_s = setup, making_s
        self._work_done = 0.0  # by a worker that had been at work all along
        self._under_way: list[tuple[float, int]] = []  # by the `_work_done` at which each ends
        self._next = list(range(setup.workers))
        self._is_busy = [False] * setup.workers
        self._is_made = [False] * len(making_s)
        self._taken = 0
        self._speeds = functools.cache(functools.partial(_speeds, setup))
        for worker in range(setup.workers):
            self._begin(worker)

    def _begin(self, worker: int) -> None:
        batch, setup = self._next[worker], self._setup
        asked_for = min(len(self._making_s), self._taken + setup.workers * setup.depth)
        if batch < asked_for and not self._is_busy[worker]:
            self._is_busy[worker] = True
            self._next[worker] += setup.workers
            heapq.heappush(self._under_way, (self._work_done + self._making_s[batch], batch))

    def _advance(self, work: float, trainer_cores: float) -> float:
        """Until the trainer has done `work`, or a batch is made. Returns the work left."""
        speed, own_speed = self._speeds(len(self._under_way), trainer_cores)
        until_made = (
            (self._under_way[0][0] - self._work_done) / speed if self._under_way else math.inf
        )
        seconds = min(work / own_speed, until_made)
        self.now += seconds
        self._work_done += seconds * speed
        if seconds < until_made:
            return 0.0
        batch = heapq.heappop(self._under_way)[1]
        self._is_made[batch], self._is_busy[batch % self._setup.workers] = True, False
        self._begin(batch % self._setup.workers)
        return work - seconds * own_speed

    def spend(self, seconds: float, trainer_cores: float) -> None:
        while seconds > 0:
            seconds = self._advance(seconds, trainer_cores)

    def take(self) -> None:
        setup, left = self._setup, 1.0
        worker = self._taken % setup.workers
        while not self._is_made[self._taken]:
            self._advance(math.inf, 0.0)
        while left > 0:
            cost = setup.busy_hand_over_s if self._is_busy[worker] else setup.hand_over_s
            cores = min(1.0, setup.hand_over_s / cost) if cost else 0.0
            left = self._advance(left * cost, cores) / cost if cost else 0.0
        self._taken += 1
        self._begin(worker)


def replay(
    setup: Setup, making_s: Sequence[float], step_s: Sequence[float], hidden_s: Sequence[float]
) -> tuple[float, float]:
    """The wait for the first batch, and the time that is lost after it.

    For the last `hidden_s` of a step only a device is at work, and the next fetch has begun.
    """
    run, first, device_done = _Pass(setup, making_s), None, 0.0
    for seconds, hidden in zip(step_s, hidden_s, strict=True):
        run.take()
        first = run.now if first is None else first
        run.spend(device_done - run.now, 0.0)
        run.spend(seconds - hidden, setup.trainer_cores)
        device_done = run.now + hidden
    return first or 0.0, device_done - (first or 0.0) - sum(step_s)
