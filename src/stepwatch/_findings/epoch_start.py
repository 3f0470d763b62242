"""Each epoch starts with a long wait for its first batch."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from stepwatch._analysis import lines
from stepwatch._analysis.events.lookups import SampledStack
from stepwatch._analysis.job import Job
from stepwatch._analysis.whatif.prediction import Change
from stepwatch._findings import gain, thresholds
from stepwatch._findings.finding import Finding, at, where
from stepwatch._findings.ledger import Ledger
from stepwatch._runfile import phases
from stepwatch._runfile.notes import Frameworks
from stepwatch._units import counted, duration


def find(job: Job, ledger: Ledger) -> Iterator[Finding]:
    """Finds epochs whose first batch takes far longer than their others."""
    training, steps, waits = job.training, job.training.table.steps, ledger.left(phases.DATA)
    is_first = steps.opens_pass & ~steps.opens_training
    is_first[np.argmax(steps.opens_pass)] = False  # the very first is warm-up
    is_last = np.append(is_first[1:], False)  # these hold the stopping of the workers
    within = training.is_steady & ~steps.opens_pass & ~is_last
    within[-1] = False
    inner_cycles = within.sum() + (steps.cycles - 1).sum()
    if not (is_first.any() and within.any()) or inner_cycles < 2 * is_first.sum():
        return
    usual = float(waits[within].sum() / steps.cycles[within].sum()) * steps.cycles
    excess = np.maximum(waits - usual, 0) * (is_first | is_last)
    each = excess[is_first] + (excess * ~is_first)[is_last]
    # Where the other batches are waited for even longer, the loader is simply slow.
    is_the_main_wait = each.sum() > usual.sum() and np.median(each) > each.mean() / 2
    if is_the_main_wait and (level := ledger.severity(float(excess.sum()))):
        cost = ledger.claim(phases.DATA, excess)
        line = (
            None if job.training_workers else lines.culprit(job.samples_of(phases.DATA, is_first))
        )
        advice, prediction = _fix(job, cost)
        yield Finding(
            kind="periodic-stall",
            phase=phases.DATA,
            cost_s=cost,
            severity=level,
            where=where(line),
            step=int(training.numbers[is_first][0]),
            period_steps=round(float(np.median(np.diff(training.numbers[steps.opens_pass])))),
            message=f"Periodic stall ({level}): each epoch waits {duration(cost / len(each))} for "
            f"its first batch{at(line)}. That is {ledger.of_loop(cost)}.",
            advice=advice,
            prediction=prediction,
        )


def _fix(job: Job, cost: float) -> tuple[str, gain.Gain]:
    """Returns the advice and its gain."""
    loader = job.training.process.loader
    if loader.num_workers and not loader.persistent_workers:
        kept = gain.replayed(job, "With persistent_workers=True", Change(persistent=True))
        if kept.speedup >= thresholds.NEGLIGIBLE_GAIN:
            return "The loader restarts its workers in each epoch: keep them alive.", kept
    advice = "Nothing is prefetched across epochs: use one endless iterator, or longer epochs."
    return advice, gain.at_most(job, "Without that wait", cost, "a first batch takes some time")


def find_in_short_epochs(job: Job, ledger: Ledger) -> Iterator[Finding]:
    """Finds epochs so short that restarting a loader is most of the wait for data."""
    training, waits = job.training, ledger.left(phases.DATA)
    is_first = training.table.steps.opens_pass & ~training.is_warmup
    is_first[0] = False
    length = training.table.steps.cycles.sum() / max(1, training.table.steps.opens_pass.sum())
    if not is_first.any() or length > thresholds.SHORT_EPOCH:
        return
    loader, making = training.process.loader, job.replay.of_loader.making
    seconds = float(waits[1:].sum())
    if loader.num_workers and not loader.persistent_workers and making is not None:
        seconds -= float(making.seconds.mean() * training.table.steps.cycles.sum())
        cause, advice = (
            "the loader restarts its workers",
            "Pass persistent_workers=True, or num_workers=0.",
        )
    elif _is_in_tf_data_setup(job):
        cause = "Keras creates a new iterator over the data"
        advice = "Make epochs longer: use dataset.repeat() with steps_per_epoch."
    else:
        return
    if seconds > thresholds.MAIN_PART * waits.sum() and (level := ledger.severity(seconds)):
        period = max(1, round(length))
        cost = ledger.claim(phases.DATA, seconds)
        yield Finding(
            kind="periodic-stall",
            phase=phases.DATA,
            cost_s=cost,
            severity=level,
            where=training.process.settings.lines.get("loader") or _users_line(job),
            step=int(training.numbers[is_first][0]),
            period_steps=period,
            message=f"Periodic stall ({level}): an epoch is only {counted(period, 'step')}, and "
            f"each time {cause}, which takes {duration(cost / is_first.sum())}. "
            f"That is {ledger.of_loop(cost)}.",
            advice=advice,
            prediction=gain.between(job, "Without the restarts", cost / 2, cost),
        )


def _is_in_tf_data_setup(job: Job) -> bool:
    """Whether the wait is in making and ending iterators, and not in getting a batch from one."""

    def sets_up(stack: SampledStack) -> bool:
        name = stack.innermost.function if stack.innermost else ""
        return name.startswith(("tensorflow.", "keras.")) and "get_next" not in name

    share = lines.share_of(job.samples_of(phases.DATA), sets_up)
    return "keras" in job.noted(Frameworks) and share.least > thresholds.MAIN_PART


def _users_line(job: Job) -> str | None:
    frames = (stack.own_frame for own in job.samples_of(phases.DATA) for stack, *_ in own.stacks())
    return next((frame.where for frame in frames if frame), None)
