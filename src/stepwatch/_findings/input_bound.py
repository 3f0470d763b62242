"""The loop waits for its batches."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from stepwatch._analysis import lines, machine_use, outlier_samples
from stepwatch._analysis.job import Job
from stepwatch._analysis.whatif import loader_model
from stepwatch._analysis.whatif.prediction import Change
from stepwatch._analysis.whatif.replay import Replay
from stepwatch._findings import gain, loader_work, thresholds
from stepwatch._findings.finding import Finding, where
from stepwatch._findings.ledger import Ledger
from stepwatch._findings.loader_work import LoaderWork
from stepwatch._runfile import phases
from stepwatch._units import duration, percent, three_digits

_WORKER_COUNTS = (0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)


def find(job: Job, ledger: Ledger) -> Iterator[Finding]:
    waited, left = ledger.spent_s(phases.DATA), ledger.left(phases.DATA)
    # The very first batches come once, however long the job is: no fix saves that wait.
    lasting = np.maximum(left - job.training.warmup_wait_s, 0.0)
    each_s = lasting.sum() / job.training.table.steps.cycles.sum()
    if not ledger.severity(float(lasting.sum())) or each_s < thresholds.FETCH_S:
        return
    has_outliers = outlier_samples.of(job).share >= thresholds.SLOW_SAMPLES
    is_a_rest = left.sum() < waited / 2  # other findings have claimed most of the wait
    if has_outliers and is_a_rest:  # those have a finding of their own
        return
    level, cost = ledger.severity(float(left.sum())), ledger.claim(phases.DATA, lasting)
    spots, (limit, evidence) = lines.culprits(job.samples_of(phases.DATA)), _limit(job, ledger)
    if _is_hand_over(job, cost):  # then the workers' own lines cost the loop nothing
        spots, limit = [], "hand-over"
        evidence = " Most of that is the hand-over of finished batches from the workers."
    if spots:
        whose = "the workers' time" if job.training_workers else "the wait"
        first = f"{spots[0]}, with {spots[0].share.in_words()} of {whose}"
        also = "".join(f"; next is {one}, with {one.share.in_words()}" for one in spots[1:2])
        evidence = f" The hot spot is {first}{also}.{evidence}"
    work = None if limit == "hand-over" else loader_work.costliest(job.samples_of(phases.DATA))
    if work:
        what = f"{work.activity} ({work.function})" if work.activity else f"in {work.function}"
        evidence += f" The loader spends {work.share.in_words()} of its time {what}."
    advice, prediction = _fix(job, limit, cost, work)
    subject = "data wait"
    if is_a_rest:
        subject, waited = "the rest of the data wait", float(left.sum())
    yield Finding(
        kind="input-bound",
        phase=phases.DATA,
        cost_s=cost,
        severity=level,
        where=where(spots[0] if spots else None),
        limited_by=limit,
        message=f"Input-bound ({level}): {subject} takes {ledger.of_loop(waited)}, "
        f"{duration(waited / (job.training.work.steps or 1))} a step.{evidence}",
        advice=advice + _about_the_model(job),
        prediction=prediction,
    )


def _is_hand_over(job: Job, waited: float) -> bool:
    replay = job.replay.of_loader
    handing_s = replay.hand_over_s * int(job.training.table.steps.cycles.sum())
    return bool(replay.workers and replay.making and handing_s > thresholds.HAND_OVER * waited)


def _limit(job: Job, ledger: Ledger) -> tuple[str | None, str]:
    """Returns what limits the loader, and a sentence on it."""
    making = job.replay.of_loader.making
    if making is None or making.cpu_share is None:
        return None, ""
    if making.cpu_share >= loader_model.BUSY:
        return "cpu", " Loading is limited by CPU."
    if ledger.contended_s:  # then the rest may be a wait for a core
        return None, ""
    reads = machine_use.system(job.training, job.training_workers).disk_read_bytes_per_s or 0
    disk = f" (disk reads: {three_digits(reads / 1e6)} MB/s)" * (reads > thresholds.NOTABLE_READS)
    idle = percent(1 - making.cpu_share)
    return (
        "storage",
        f" Loading is off the CPU {idle} of the time, which suggests slow storage{disk}.",
    )


def _fix(
    job: Job, limit: str | None, cost: float, work: LoaderWork | None
) -> tuple[str, gain.Gain]:
    """Returns the advice and its gain."""
    replay, remedy = job.replay.of_loader, work.remedy if work else None
    cheaper = (
        "cache the data on a local disk"
        if limit == "storage"
        else "make each sample cheaper to load"
    )
    cheaper = remedy if remedy and limit != "storage" else cheaper
    if limit == "hand-over":
        # Each tensor is sent on its own and all else is pickled: larger batches don't help those.
        cheaper = "collate each batch into a few tensors"
    if (better := _better_workers(replay)) is not None:
        changed = gain.replayed(job, f"With num_workers={better}", Change(workers=better))
        if work and cheaper == remedy and not replay.workers:
            cured = gain.between(job, "Without that work", work.share.least * cost / 2, cost)
            if cured.speedup > changed.speedup:
                return f"{cheaper[0].upper()}{cheaper[1:]}, or else add workers.", cured
        advice = f"The loader has num_workers={replay.workers}: add workers, or {cheaper}."
        if better < (replay.workers or 0):
            advice = f"The loader has num_workers={replay.workers}: they cost more than they save."
            advice += f" Use fewer, or {cheaper}." * (limit == "hand-over")
        return advice, changed
    if replay.workers is None:
        advice = f"Prefetch batches in worker processes, or {cheaper}."
    elif replay.making is None:
        advice = f"num_workers={replay.workers} doesn't keep up: {cheaper}, or try more workers."
    elif limit == "hand-over":
        advice = f"{cheaper.capitalize()}. If it already is, use larger batches."
        return advice, gain.at_most(job, "With no wait", cost, "each batch is still handed over")
    elif replay.making.seconds.mean() < replay.hand_over_s:
        advice = f"A batch loads faster than a worker could hand it over: {cheaper}."
    else:
        cores = f"{replay.cores:.3g} cores" if replay.cores > 1.005 else "one core"
        advice = f"More workers won't help on {cores}: {cheaper}."
    return advice, gain.at_most(job, "With no wait", cost, "how much cheaper it can be is unknown")


def _better_workers(replay: Replay) -> int | None:
    """Returns the fewest workers that are as fast as any, or None if the loader has as many."""
    if replay.workers is None or replay.making is None:
        return None
    most = max(1, replay.cores * min(2, 1.1 / max(replay.making.cores_each, 0.1)))
    counts = [replay.workers, *(n for n in _WORKER_COUNTS if n <= most and n != replay.workers)]
    seconds = {count: replay.best_guess(Change(workers=count)) for count in counts}
    best = next(
        count for count in counts if seconds[count] <= thresholds.AS_GOOD * min(seconds.values())
    )
    return None if best == replay.workers else best


def _about_the_model(job: Job) -> str:
    if not job.training_workers or not job.loop_time_s.keys() & set(phases.MODEL_WORK):
        return ""
    predicted = job.replay.predict(Change(faster={phases.COMPUTE: 2}))
    is_no_use = not predicted.bound and predicted.speedup < thresholds.AS_GOOD
    return " A faster model would gain nothing." * is_no_use


def find_reopened(job: Job, ledger: Ledger) -> Iterator[Finding]:
    """Finds a loop that takes each batch with `next(iter(loader))`."""
    training, tree = job.training, job.training.table.tree
    taken, length = training.process.thread.batches_a_pass, training.process.loader.length
    if taken is None or taken > thresholds.ONE_BATCH or (length or 0) <= thresholds.SHORT_EPOCH:
        return
    if level := ledger.severity(ledger.left_s(phases.DATA)):
        line = lines.culprit([lines.in_loop(training, tree.waiting())])
        # A dropped iterator stops its workers on the same line, outside the wait.
        others = lines.busiest(job.samples_of(phases.OTHER))
        ending = sum(one.share.value for one in others if line and one.frame == line.frame)
        cost = ledger.claim(phases.DATA)
        cost += ledger.claim(phases.OTHER, ending * ledger.spent_s(phases.OTHER))
        yield Finding(
            kind="input-bound",
            phase=phases.DATA,
            cost_s=cost,
            severity=level,
            where=where(line),
            message=f"Input-bound ({level}): each step creates a new iterator over the loader"
            f"{f', at {line.frame.where},' if line else ''} and takes one of its {length:,} "
            f"batches. That takes {ledger.of_loop(cost)}.",
            advice="Create the iterator once, and again only when it runs out.",
            prediction=gain.between(job, "With one iterator", 0.0, cost),
        )
