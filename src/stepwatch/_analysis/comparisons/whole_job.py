"""What a whole job would take, from a run of its first steps."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

import numpy as np

from stepwatch._analysis.comparisons.run_pace import OCCASIONAL, RunPace, pace_of
from stepwatch._analysis.job import Job
from stepwatch._analysis.live.position import JOB, position_if_not_stopped
from stepwatch._analysis.training import Training
from stepwatch._runfile import phases
from stepwatch._runfile.columns import Floats
from stepwatch._runfile.notes import Stopped

LEAD = 10  # steps that a trial runs beyond its whole epochs, to leave the warm-up out of them
_ENDLESS = 10**9  # steps, over which no one-off cost counts


@dataclass(frozen=True)
class Length:
    steps: int | None = None
    epoch: int | None = None  # its steps
    is_all: bool = True  # no further training follows those steps


def was_stopped(job: Job) -> bool:
    return bool(job.noted(Stopped).max_steps)


def length_of(job: Job) -> Length:
    now = position_if_not_stopped(job.training)
    if not was_stopped(job):
        return Length(now.done, now.epoch_length)
    steps = None if now.left is None or now.left < 0 else now.done + now.left
    return Length(steps, now.epoch_length, now.scope == JOB)


@dataclass(frozen=True)
class Projection:
    """A job's time, but for its start and its end, which no step shows."""

    pace: RunPace
    run_s: float  # of the steps that were run, with all one-off costs
    steps: int
    step_s: float  # of each further step, with its part of what recurs
    median_s: float

    def seconds(self, length: Length, around_s: float = 0.0) -> float:
        left = (length.steps or _ENDLESS) - self.steps
        return max(around_s + self.run_s + left * self.step_s, 1e-9)

    def spread(self, length: Length, around_s: float = 0.0) -> RunPace:
        """Returns a pace for `compare`, in which each step bears its part of the whole job."""
        each = self.seconds(length, around_s) / (length.steps or _ENDLESS)
        work = self.pace.work["step"]  # its drift is that of the median step
        work = dataclasses.replace(work, drift=work.drift * min(1.0, self.median_s / each))
        return dataclasses.replace(
            self.pace, work={"step": work}, training_s={"job": each * work.steady}, occasional_s={}
        )


def compiling_outside_s(job: Job) -> float:
    return job.time_s.get(phases.COMPILE, 0.0) - job.loop_time_s.get(phases.COMPILE, 0.0)


def project(job: Job, epoch: int | None) -> Projection | None:
    """Returns the job's projection, or None if there are too few steady steps."""
    if (pace := pace_of(job)) is None:
        return None
    training, steps = job.training, job.training.table.steps
    cycles = (steps.cycle_end - steps.start) / 1e9 - training.table.seconds_of(phases.PAUSED)
    run_s = float(cycles.sum()) + compiling_outside_s(job)
    step_s, median_s = _step_s(training, cycles, epoch), training.work.step_s.p50 or 0.0
    return Projection(pace, run_s, int(steps.count.sum()), step_s, median_s)


def _step_s(training: Training, cycles: Floats, epoch: int | None) -> float:
    """Returns the time of a further step, with its part of what recurs.

    Any stretch as long as an epoch holds what happens between two epochs exactly once.
    """
    table, count = training.table, training.table.steps.count
    later = count.sum() - np.cumsum(count) - count[-1]  # the last row is cut short, so it is out
    epochs = int(count[:-1].sum() - LEAD + 2) // epoch if epoch else 0
    epochs -= epochs > 1  # the first validation has a warm-up of its own
    rows = later >= 0
    rows &= later < epochs * (epoch or 0) if epochs > 0 else training.is_steady
    if not rows.any():
        rows = training.is_steady
    seconds = float(cycles[rows].sum())
    for phase in OCCASIONAL:
        spent = table.seconds_of(phase)[rows]
        # A validation is compiled once, and perhaps again for its short last batch.
        fewest = 4 if phase == phases.COMPILE else 1 if epochs > 0 else 2
        seconds -= float(spent.sum()) * (int(np.count_nonzero(spent)) < fewest)
    loader = training.process.loader
    restarts = epoch and epochs <= 0 and loader.num_workers and not loader.persistent_workers
    restart_s = float(training.warmup_wait_s.sum()) / (epoch or 1) if restarts else 0.0
    return seconds / int(count[rows].sum()) + restart_s
