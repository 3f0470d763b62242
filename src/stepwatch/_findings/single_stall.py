"""One step took far longer than any other. What it stood in is no cost of each step."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from stepwatch._analysis import lines
from stepwatch._analysis.job import Job
from stepwatch._findings import slowdown, thresholds
from stepwatch._findings.finding import Finding, at, where
from stepwatch._findings.ledger import Ledger
from stepwatch._runfile import phases
from stepwatch._units import duration


def find(job: Job, ledger: Ledger) -> Iterator[Finding]:
    training = job.training
    seconds = ledger.left_in_steps() * ~(training.is_warmup | training.table.steps.is_merged)
    is_stall = np.arange(len(seconds)) == seconds.argmax()
    longest, others = float(seconds.max()), ~is_stall & training.is_steady & (seconds > 0)
    if not others.any() or longest < max(
        thresholds.SHORTEST_SLOWDOWN_S, thresholds.ONE_OFF * seconds[others].max()
    ):
        return
    phase, excess = next(iter(ledger.growth(is_stall, others).items()))
    is_unfinished = is_stall[-1] and job.status != "finished"
    # Work that a device has queued falls into one step, and a wait for a rank is that rank's doing.
    if phase == phases.SYNC or (phase in phases.MODEL_WORK and not is_unfinished):
        return
    if not (level := ledger.severity(excess)):
        return
    line, step = lines.culprit(job.samples_of(phase, is_stall)), int(training.numbers[is_stall][0])
    advice = "It happened once. Check what that line did or waited for at that step."
    if is_unfinished:
        advice = "The job has not gone on since. Check what that line waits for."
        if job.status != "running":
            advice = "The job ended there. Check what that line was waiting for."
    yield Finding(
        kind=slowdown.PASSING_STALL,
        phase=phase,
        cost_s=ledger.claim(phase, excess * is_stall),
        severity=level,
        where=where(line),
        step=step,
        message=f"Stall ({level}): step {step:,} took {duration(longest)} instead of "
        f"{duration(float(seconds[others].mean()))}, in {phase}{at(line)}. "
        f"That is {ledger.of_loop(excess)}.",
        advice=advice if line else advice.replace("that line", "it"),
    )
