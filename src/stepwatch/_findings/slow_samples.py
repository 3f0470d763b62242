"""A few samples take much of the loading, and the loop waits for them."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from stepwatch._analysis import outlier_samples
from stepwatch._analysis.job import Job
from stepwatch._findings import gain, thresholds
from stepwatch._findings.finding import Finding
from stepwatch._findings.ledger import Ledger
from stepwatch._runfile import phases
from stepwatch._units import counted, duration, percent

_NAMED = 5


def find(job: Job, ledger: Ledger) -> Iterator[Finding]:
    found, waits = outlier_samples.of(job), ledger.left(phases.DATA)
    if found.share < thresholds.SLOW_SAMPLES:
        return
    starting_s = job.training.warmup_wait_s if job.training_workers else 0.0
    steps = job.training.table.steps
    usual = np.median(waits[~steps.is_merged]) * steps.cycles
    beyond_the_usual = np.maximum(waits - usual - starting_s, 0.0)
    beyond_the_usual *= min(1.0, found.seconds / max(beyond_the_usual.sum(), 1e-9))
    if not (level := ledger.severity(float(beyond_the_usual.sum()))):
        return
    cost, samples = ledger.claim(phases.DATA, beyond_the_usual), found.samples
    named = sorted(samples[:_NAMED], key=lambda one: one.index)
    listed = ", ".join(f"{one.index}" + f" ({one.path})" * bool(one.path) for one in named)
    listed += f" and {len(samples) - _NAMED} more" * (len(samples) > _NAMED)
    yield Finding(
        kind="slow-samples",
        phase=phases.DATA,
        cost_s=cost,
        severity=level,
        message=f"Slow samples ({level}): {percent(found.share)} of the loading goes to "
        f"{counted(len(samples), 'sample')}, of up to {duration(samples[0].time_s)} each: "
        f"{listed}. The wait for them takes {ledger.of_loop(cost)}.",
        advice="Shrink them or cache them, or leave them out.",
        prediction=gain.between(job, "If they were like the rest", 0.7 * cost, 1.1 * cost),
    )
