"""What the inspected rounds say of the model's operators, for the rules to go by."""

from __future__ import annotations

import statistics
from collections.abc import Callable

from stepwatch._analysis import flops
from stepwatch._analysis.job import Job
from stepwatch._findings import thresholds
from stepwatch._runfile import phases
from stepwatch._runfile.notes import InspectedRound, OperatorCount


def in_the_loop(job: Job, amount: Callable[[InspectedRound], float | None]) -> float:
    """Returns the loop's total of something that some rounds have an amount of."""
    each = [n / one.passes for one in job.training.rounds if (n := amount(one)) is not None]
    return statistics.median(each) * job.training.passes if each else 0.0


def per_step(job: Job) -> float:
    """Returns how many operators a step's forward passes have."""
    return in_the_loop(job, lambda one: one.nodes) / (job.training.work.steps or 1)


def share_of_forward(job: Job, nanoseconds: Callable[[OperatorCount], int]) -> float:
    """Returns some operators' share of forward, which holds only on the CPU."""
    each = job.training.table.seconds_of(phases.FORWARD)
    counts = [(one.count, job.training.rows_of(one)) for one in job.training.rounds if one.count]
    shares = [nanoseconds(count) / 1e9 / max(each[rows].sum(), 1e-9) for count, rows in counts]
    return min(1.0, statistics.median(shares)) if shares else 0.0


def in_products_s(job: Job) -> float:
    """Returns the CPU's seconds in matrix products and convolutions, if those are large."""
    total = sum(flops.per_step(job.training)[0].values())
    if total < thresholds.LARGE_PRODUCT_FLOPS * per_step(job) or job.training.process.device_name:
        return 0.0
    model_s = sum(job.loop_time_s.get(name, 0.0) for name in (phases.FORWARD, phases.BACKWARD))
    return model_s * share_of_forward(job, lambda count: count.products_ns)


def share_of_large(job: Job) -> float:
    """Returns the share of the time in forward's functions that those with a large result take.

    It is the largest of any round, since a round may cover only a part of a step.
    """
    counts = [one.count for one in job.training.rounds if one.count and one.count.calls_ns]
    return max((one.large_ns / one.calls_ns for one in counts), default=0.0)
