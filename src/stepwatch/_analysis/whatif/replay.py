"""What the loop of one process would take after a change."""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from stepwatch._analysis.events.backdated import Counter
from stepwatch._analysis.loop.rules import INFERRED
from stepwatch._analysis.process import Process
from stepwatch._analysis.training import Training
from stepwatch._analysis.whatif import loader_model, queue
from stepwatch._analysis.whatif.loader_model import BatchCosts, WorkerStarts
from stepwatch._analysis.whatif.prediction import NOISE, Change, Prediction
from stepwatch._runfile import phases
from stepwatch._runfile.columns import Floats, constant

# For a run that had no workers to show them. Measured with PyTorch on a two-core Linux machine.
_HAND_OVER_S = 0.0025
_GIL_HAND_OVER_S = 0.02  # the worker's sending thread waits out several switch intervals

_MOST_PASSES, _MOST_STEPS = 8, 1600  # that are replayed; the rest is taken to be alike
_MOST_MISFIT = 0.25
_KNOCK_ON_OF_REST, _KNOCK_ON_OF_SAVED = 0.4, 0.5  # at most, as seen in benchmarks/causes.py


class Replay:
    """A recorded loop, ready to be run again on paper."""

    def __init__(self, training: Training, workers: list[Process], busy: float) -> None:
        """`busy` is the share of the loop in which other processes had its cores."""
        self._busy = min(busy, 0.9)
        self._training, self._table, steps = training, training.table, training.table.steps
        self._settings = training.process.loader
        self.workers = self._settings.num_workers
        self.cores = training.process.cores or 1.0
        self._loop_s = training.loop_s or 0.0
        self._waiting = self._table.tree.waiting()
        self._in_steps_s = int(steps.wait_ns.sum()) / 1e9  # of the wait
        self._wait_s = float(self._table.seconds(self._waiting).sum())
        self._rest = self._table.seconds(~self._waiting)
        self._hidden: Floats | None = None  # the part of the next wait in which a device works on
        if (steps.host_wait_ns > steps.wait_ns).any():
            self._hidden = np.append(np.maximum(steps.host_wait_ns - steps.wait_ns, 0)[1:], 0) / 1e9
        self._firsts = np.flatnonzero(np.append(True, steps.opens_pass[1:]))
        self._worker_starts = WorkerStarts(training, self._wait_s - self._in_steps_s)
        self.making = self._making(workers)
        self._cpu_rate = training.rate(Counter.CPU_MS)
        self._trainer_cores, self._undelayed = self._use_of_cores()
        self._as_recorded = self._seconds(Change(), self.making) if self.making else self._loop_s
        self._misfit = abs(self._as_recorded / max(self._loop_s, 1e-9) - 1)
        first = training.before_merged_rows()
        early = Replay(first, workers, busy) if first else None
        # A long run's loader is modelled on its first steps, if they are like the rest.
        self.of_loader: Replay = early if early and self._is_like(early) else self

    def _is_like(self, other: Replay) -> bool:
        """Whether a step's wait and its other time are about the same in both."""
        own, others = (
            np.array((one._wait_s, one._loop_s - one._wait_s)) / one._table.steps.count.sum()
            for one in (self, other)
        )
        return bool(np.abs(own - others).sum() <= _MOST_MISFIT * own.sum())

    def _making(self, workers: list[Process]) -> BatchCosts | None:
        if (self._table.steps.count != 1).any():
            return None
        if self.workers:
            return (
                loader_model.in_workers(self._training, workers, self.workers) if workers else None
            )
        # A batch function runs in the loop, as a loader with no workers does.
        data = self._training.process.thread.basis.get(phases.DATA)
        is_a_function = self._settings.type is None and data and data.source == INFERRED
        return loader_model.in_the_loop(self._training, self.workers == 0 or bool(is_a_function))

    def _use_of_cores(self) -> tuple[float, float]:
        """Of the trainer outside its waits: its cores, and the share not spent waiting for one."""
        rest_s = max(float(self._rest.sum()), 1e-9)
        if self.making is None or self._cpu_rate is None:
            return min(1.0, self.cores), 1.0
        cpu_s, undelayed = self._cpu_rate / 1e3 * self._loop_s, 1.0
        if self.workers:
            handing_s = len(self._rest) * self.hand_over_s
            cpu_s -= min(cpu_s, handing_s / 2)
            delay_s = (self._training.rate(Counter.RUN_DELAY_MS) or 0.0) / 1e3 * self._loop_s
            delay_s *= cpu_s / (cpu_s + handing_s)
            undelayed = max(1 - delay_s / rest_s, min(1.0, cpu_s / self.cores / rest_s), 0.05)
        else:
            cpu_s -= self.making.cores_each * float(self.making.seconds.sum())
        return min(max(cpu_s / (rest_s * undelayed), 0.0), self.cores), undelayed

    @property
    def hand_over_s(self) -> float:
        """From an idle worker."""
        making = self.making
        alike = making and making.gil_share < 0.3 and making.busy_hand_over_s
        return (making and making.hand_over_s) or alike or _HAND_OVER_S

    def best_guess(self, change: Change) -> float:
        if self.making is None or self._why_a_bound(change):
            return self.predict(change).predicted_loop_s
        return self._seconds(change, self.making) * self._loop_s / max(self._as_recorded, 1e-9)

    def predict(self, change: Change) -> Prediction:
        """A rerun may meet a quiet machine or a busier one, so its load widens the range."""
        if self.of_loader is not self and change.faster.keys() <= {phases.DATA, phases.COMPUTE}:
            return self.of_loader.predict(change).scaled_to(self._loop_s)
        found = self._predict(change)
        low, high = found.predicted_range_s
        if not change.faster.keys() & {*phases.MODEL_WORK}:
            low -= self.knock_on_s(low)
        widened = [low * (1 - self._busy), high / (1 - self._busy)]
        return dataclasses.replace(found, predicted_range_s=widened)

    def _predict(self, change: Change) -> Prediction:
        loop_s, why = self._loop_s, self._why_a_bound(change)
        if why or self.making is None:
            seconds = float(self._rest_after(change).sum()) + self._least_wait(change, why)
            if why:
                return Prediction.of(
                    loop_s, seconds, seconds, max(seconds, self._most(change)), why
                )
            return Prediction.of(loop_s, seconds, seconds * (1 - NOISE), seconds * (1 + NOISE))
        scale = loop_s / max(self._as_recorded, 1e-9)
        seconds, *others = (
            scale * self._seconds(change, self.making, overhead) for overhead in (1, 0.5, 2)
        )
        margin = NOISE + self._misfit / 2
        low, high = min(seconds, *others) * (1 - margin), max(seconds, *others) * (1 + margin)
        return Prediction.of(loop_s, seconds, low, high)

    def knock_on_s(self, left_s: float) -> float:
        """Returns the most that the rest of the loop may gain, once a change leaves `left_s`.

        On a CPU, other work between the model's calls evicts its caches and frees its pages.
        """
        cpu_ms = None if self._training.process.device_name else self._cpu_rate
        most = min(_KNOCK_ON_OF_REST * left_s, _KNOCK_ON_OF_SAVED * (self._loop_s - left_s))
        return max(0.0, most) * min(1.0, (cpu_ms or 0.0) / 1e3)

    def _why_a_bound(self, change: Change) -> str | None:
        moves_workers = change.workers not in (None, self.workers) or change.persistent
        if moves_workers and self.workers is None:
            return "the loader is not one whose workers stepwatch can see"
        between_epochs = {*phases.NOT_TRAINING, phases.ENVIRONMENT}
        each_s = self._in_steps_s / self._table.steps.count.sum()
        has_loader = self._wait_s > 0 and (each_s > 2e-5 or bool(self.workers))
        if not moves_workers and (change.faster.keys() <= between_epochs or not has_loader):
            return None
        if self._table.steps.is_merged.any():
            return "this long run's steps are merged, and `stepwatch whatif` replays each"
        if self.making is None:
            return "the loader may be working ahead where stepwatch can't see it"
        if self._misfit > _MOST_MISFIT:
            return f"the model of the loader misses the recorded run by {self._misfit:.0%}"
        return None

    def _most(self, change: Change) -> float:
        """A worker that kept up took no longer for a batch than its turn lasted."""
        if self.workers and change.workers is not None and change.workers < self.workers:
            return self._loop_s * (1 + self.workers / max(1, change.workers))
        return self._loop_s

    def _least_wait(self, change: Change, why: str | None) -> float:
        """A loader that works ahead needs only a little more speed to be hidden altogether."""
        helps_loader = phases.DATA in change.faster or change.persistent
        if why and (helps_loader or (change.workers or 0) > (self.workers or 0)):
            return 0.0
        return self._wait_s / self._data_factor(change)

    def _factors(self, change: Change) -> Floats:
        """For each node. A phase is faster wherever it runs, but `data` means training's."""

        def factor(path: phases.Path, is_waiting: bool) -> float:
            names = {*(path or (phases.OTHER,))} - (set() if is_waiting else {phases.DATA})
            if names & set(phases.MODEL_WORK):
                names.add(phases.COMPUTE)
            return math.prod(f for name, f in change.faster.items() if name in names)

        paths = self._table.tree.paths
        return np.array([factor(*node) for node in zip(paths, self._waiting, strict=True)], float)

    def _rest_after(self, change: Change) -> Floats:
        factors, nodes, seconds = self._factors(change), ~self._waiting, self._rest
        for factor in np.unique(factors[nodes & (factors != 1)]):
            seconds = seconds - self._table.seconds(nodes & (factors == factor)) * (1 - 1 / factor)
        return seconds

    def _data_factor(self, change: Change) -> float:
        if not self._wait_s:
            return change.faster.get(phases.DATA, 1.0)
        factors, saved = self._factors(change), 0.0
        for factor in set(factors[self._waiting].tolist()) - {1.0}:
            spent = self._table.seconds(self._waiting & (factors == factor))
            saved += float(spent.sum()) * (1 - 1 / factor)
        return self._wait_s / max(self._wait_s - saved, 1e-12)

    def _seconds(self, change: Change, making: BatchCosts, overhead: float = 1.0) -> float:
        """`overhead` scales the costs of having workers, of which least is known."""
        workers = (self.workers or 0) if change.workers is None else change.workers
        rest = self._rest_after(change)
        hidden = constant(0.0, len(rest))
        if self._hidden is not None:
            hidden = np.minimum(self._hidden * rest / np.maximum(self._rest, 1e-12), rest)
            hidden *= self._undelayed
        rest = rest if self._undelayed == 1 else rest * self._undelayed
        factor = self._data_factor(change)
        seconds = making.seconds if factor == 1 else making.seconds / factor
        if not workers:
            if self._hidden is not None:
                seconds = np.maximum(seconds - np.roll(hidden, 1), 0)
            ends = 0.0 if self.workers else self._worker_starts.ends_s / factor
            return float(rest.sum() + seconds.sum()) + ends
        overhead = overhead**0.3 if workers == self.workers else overhead
        setup = self._setup(workers, making, overhead)
        if not self.workers:  # a worker also has to put its batch into shared memory
            seconds = seconds + setup.hand_over_s / 2
        starts = 1 if change.persistent or self._settings.persistent_workers else len(self._firsts)
        starting = starts * overhead * self._worker_starts.of(workers, making, self.cores)
        return float(rest.sum()) + starting + self._lost(setup, seconds, rest, hidden)

    def _setup(self, workers: int, making: BatchCosts, overhead: float) -> queue.Setup:
        # One that is measured may have been cut short by its worker falling idle.
        idle, for_the_gil = self.hand_over_s, making.gil_share * _GIL_HAND_OVER_S
        busy = max(making.busy_hand_over_s or idle, idle + for_the_gil * (making.gil_share >= 0.3))
        return queue.Setup(
            workers=workers,
            depth=self._settings.prefetch_factor or 2,
            cores=max(self.cores * overhead**-0.2, self._trainer_cores),
            worker_cores=making.cores_each,
            trainer_cores=self._trainer_cores,
            hand_over_s=overhead * idle,
            busy_hand_over_s=overhead * busy,
        )

    def _lost(self, setup: queue.Setup, making: Floats, rest: Floats, hidden: Floats) -> float:
        passes, ends = len(self._firsts), np.append(self._firsts[1:], len(rest))
        # One long pass is sampled in several places.
        count = min(passes, _MOST_PASSES) if len(rest) <= _MOST_STEPS else _MOST_PASSES
        longest = len(rest) if len(rest) <= _MOST_STEPS else _MOST_STEPS // count
        first_waits, lost, steps = [], 0.0, 0
        for place in (np.arange(count) + 0.5) / count:
            number = int(place * passes)
            start, end = int(self._firsts[number]), int(ends[number])
            start += int(max(0, end - start - longest) * (place * passes % 1))
            rows = slice(start, min(end, start + longest))
            parts = (making[rows].tolist(), rest[rows].tolist(), hidden[rows].tolist())
            first_wait, later = queue.replay(setup, *parts)
            first_waits.append(first_wait)
            lost, steps = lost + later, steps + rows.stop - rows.start - 1
        return float(np.mean(first_waits)) * passes + lost / max(steps, 1) * (len(rest) - passes)
