"""A process's training loop, or that of one of its models: its steady steps and its counts."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stepwatch._analysis.events.backdated import Counter, Readings
from stepwatch._analysis.process import Process
from stepwatch._analysis.results import StepTimes, Work
from stepwatch._analysis.table import stalls
from stepwatch._analysis.table.epochs import Epochs
from stepwatch._analysis.table.step_table import NOT_STEP_TIME, StepTable
from stepwatch._analysis.table.warmup import WINDOW, warmup_steps
from stepwatch._runfile import phases
from stepwatch._runfile.columns import Flags, Floats, Ints
from stepwatch._runfile.notes import Generation, InspectedRound

_QUANTILES = (0.5, 0.95, 1.0)
_ACCUMULATING = 1.25  # steps an update; a loss scaler that skips some updates gives less


@dataclass(frozen=True)
class Training:
    process: Process
    table: StepTable
    steps_before: int = 0  # in this process
    is_a_part: bool = False  # the process has other trainings

    @classmethod
    def of(cls, process: Process) -> Training:
        return cls(process, process.table)

    def split(self) -> list[Training]:
        """Returns one for each model that was trained in turn, without the set-up of the next."""
        spans = self.table.trainings()
        if len(spans) == 1:
            return [self]
        before, found = np.append(0, np.cumsum(self.table.steps.count)), []
        for rows in spans:
            table = self.table.rows(rows.start, rows.stop)
            times = table.times.without(table.tree.booked_to(phases.STARTUP))
            table = dataclasses.replace(table, times=times)
            found.append(Training(self.process, table, self.steps_before + int(before[rows.start])))
        return found

    def before_merged_rows(self) -> Training | None:
        """Returns a long run's first steps, which are all apart. None if no rows are merged."""
        if not (merged := self.table.steps.is_merged).any():
            return None
        return Training(self.process, self.table.rows(0, int(merged.argmax())))

    @cached_property
    def loop_s(self) -> float | None:
        totals = self.table.times.totals(in_loop=True)
        return sum(totals.values()) / 1e9 if totals else None

    @cached_property
    def time_s(self) -> dict[str, float]:
        """By phase, within the loop."""
        return phases.by_phase(self.table.loop_own_times)

    @cached_property
    def step_phases(self) -> list[str]:
        return [name for name in self.time_s if name not in NOT_STEP_TIME]

    @property
    def numbers(self) -> Ints:
        """The number of each row's last step, counted from the job's very first."""
        before = self.steps_before + self.process.plan.first_step
        numbers = np.cumsum(self.table.steps.count)
        numbers += before
        return numbers

    @property
    def step_s(self) -> Floats:
        return self.table.steps.step_ns / 1e9

    @property
    def steps_per_update(self) -> float | None:
        """None without gradient accumulation. Steps after the last update don't count."""
        steps = self.table.steps
        if not (updates := int(steps.updates.sum())):
            return None
        each = int(steps.count[: np.flatnonzero(steps.updates)[-1] + 1].sum()) / updates
        return each if each >= _ACCUMULATING else None

    @cached_property
    def is_warmup(self) -> Flags:
        steps, given = self.table.steps, self.process.plan.warmup
        compile_s, warm = self.table.seconds_of(phases.COMPILE), np.zeros(len(steps), bool)
        for rows in self.table.trainings():
            early = slice(rows.start, min(rows.stop, rows.start + max(WINDOW, given or 0)))
            counts = steps.count[early]
            if given is None:
                count = warmup_steps((steps.step_ns[early] / 1e9 + compile_s[early]) / counts)
            else:
                count = int(np.searchsorted(np.cumsum(counts) - counts, given))
            warm[early][:count] = True
        return warm

    @cached_property
    def is_steady(self) -> Flags:
        return self.table.steps.is_whole & ~self.is_warmup

    @cached_property
    def stall_s(self) -> Floats:
        """By how much each steady cycle stalled, or 0."""
        excess = stalls.excess_s(self.table, self.table.training_s)
        excess[~self.is_steady] = 0.0
        return excess

    @cached_property
    def warmup_wait_s(self) -> Floats:
        """By how much the first batches came later than those after them."""
        waits, steady, warm = self.table.steps.wait_ns, self.is_steady, self.is_warmup
        cycles = _total(self.table.steps.cycles, steady)
        usual = _total(waits, steady) / cycles if cycles else np.inf
        later = np.zeros(len(waits))
        later[warm] = np.maximum(waits[warm] - usual, 0.0) / 1e9
        return later

    @cached_property
    def rounds(self) -> list[InspectedRound]:
        """The inspected ones that lie within this loop."""
        steps = self.table.steps
        first, last = (steps.host_start[0], steps.cycle_end[-1]) if len(steps) else (0, 0)
        own = [one for one in self.process.rounds if first <= one.start and one.end <= last]
        return [one for one in own if not steps.is_merged[self.rows_of(one)].any()]

    def rows_of(self, inspected: InspectedRound) -> slice:
        """Returns the rows that a round has looked into. It begins in the row before them."""
        edges = np.searchsorted(
            self.table.steps.host_start, (inspected.start, inspected.end), "right"
        )
        return slice(min(int(edges[0]), int(edges[1]) - 1), int(edges[1]))

    @cached_property
    def passes(self) -> float:
        """How many backward passes it has. Of several trainings, its share by its steps."""
        share = self.table.steps.count.sum() / max(1, self.process.table.steps.count.sum())
        return float(self.process.thread.backward_passes * share)

    def readings(self, counter: Counter) -> Readings:
        """Returns those within the loop, or all if there are no steps."""
        own, steps = self.process.readings_of(counter), self.table.steps
        if len(steps):
            own = own[(own.time >= steps.start[0]) & (own.time <= steps.cycle_end[-1])]
        return own

    def rate(self, counter: Counter) -> float | None:
        """Returns how fast a counter grew in the loop, in its unit a second."""
        own = self.readings(counter)
        if len(own) < 2 or not np.ptp(own.time):
            return None
        return float(np.ptp(own.value) / np.ptp(own.time) * 1e9)

    @cached_property
    def work(self) -> Work:
        steps, steady = self.table.steps, self.is_steady
        steady_s, times = _total(steps.step_ns, steady) / 1e9, StepTimes()
        if steady.any():
            if len(sketch := self.table.merged_steps):
                apart = np.flatnonzero(steady & ~steps.is_merged)
                count = steps.count[apart]
                sketch = sketch.with_steps(apart * 0, steps.step_ns[apart] / count, count)
                quantiles = sketch.quantiles_ns(_QUANTILES) / 1e9
            else:
                each = (steps.step_ns / steps.count)[steady]
                quantiles = np.quantile(each, _QUANTILES, overwrite_input=True) / 1e9
            times = StepTimes(self._mean_step(steady), *quantiles.tolist())

        def total(counts: Ints) -> int | None:
            return int(counts.sum()) if len(counts) and counts.min() >= 0 else None

        def rate(counts: Ints | Floats) -> float | None:
            is_known = steady_s and counts.min() >= 0
            return _total(counts, steady) / steady_s if is_known else None

        has_real_tokens = steps.padding() is not None and total(steps.tokens)
        stepped = total(steps.environment_steps) or None
        made = self.process.file.note(Generation)
        ended = made.ended / made.checked if made.checked else None
        generated = None if self.is_a_part else round(made.positions * (1 - (ended or 0.0))) or None
        generates_in_loop = self.loop_s and any(
            phases.GENERATE in p for p in self.table.loop_own_times
        )
        return Work(
            generated_tokens=generated,
            generated_tokens_per_s=generated / (self.loop_s or 1.0)
            if generated and generates_in_loop
            else None,
            ended_share=ended,
            steps=int(steps.count.sum()),
            updates=int(steps.updates.sum()) or None,
            samples=total(steps.samples),
            unit=str(self.process.plan.unit),
            epochs=self._epochs() or None,
            warmup_steps=int(steps.count[self.is_warmup].sum()),
            warmup_s=_total(steps.step_ns, self.is_warmup) / 1e9,
            samples_per_s=rate(steps.samples),
            batch_s=self._mean_step(steps.is_whole),
            step_s=times,
            tokens=total(steps.tokens),
            tokens_per_s=rate(steps.tokens),
            padding=steps.padding(),
            real_tokens_per_s=rate(steps.real_tokens()) if has_real_tokens else None,
            environment_steps=stepped,
            environment_steps_per_s=stepped / self.loop_s if stepped and self.loop_s else None,
        )

    def _epochs(self) -> int:
        epoch = self.table.steps.epoch
        if not self.is_a_part:
            return len(Epochs(self.table, []))
        return len(np.unique(epoch[epoch >= 0]))

    def _mean_step(self, rows: Flags) -> float | None:
        steps = _total(self.table.steps.count, rows)
        return _total(self.table.steps.step_ns, rows) / 1e9 / steps if steps else None


def _total(values: Ints | Floats, rows: Flags) -> float:
    return float(values[rows].sum())


def training_threads(process: Process) -> list[Training]:
    """Returns the loop of each thread that trains, the busiest first."""
    # A thread that only fetches batches, with no learning, works for the one that learns.
    others = [one.table for one in process.other_threads if one.table.steps.updates.any()]
    return [Training(process, table) for table in (process.table, *others) if len(table)]


def trainings_of(process: Process) -> list[Training]:
    """Returns the trainings of all of a process's threads, in the order in which they began."""
    found = [one for thread in training_threads(process) for one in thread.split()]
    found = [dataclasses.replace(one, is_a_part=len(found) > 1) for one in found]
    return sorted(found, key=lambda one: int(one.table.steps.start[0]))
