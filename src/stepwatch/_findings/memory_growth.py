"""Memory grows all through the loop, in the training process or in its loader's workers."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from stepwatch._analysis import lines, memory
from stepwatch._analysis.events.backdated import Counter
from stepwatch._analysis.job import Job
from stepwatch._findings import next_commands, thresholds
from stepwatch._findings.finding import Finding, at, where
from stepwatch._findings.ledger import Ledger
from stepwatch._runfile import phases
from stepwatch._runfile.notes import Holder, Holders
from stepwatch._units import duration, size

_EXPLAINED = 0.25  # of the growth, for a variable to be named as its cause
_ADVICE = {
    "graphs": "Keep only numbers, with .item(), or detach() what you keep. Where nothing is "
    "learnt, run the model under torch.no_grad().",
    "tensors": "Keep a running sum instead, or write them out and clear it.",
}


def holder_of(job: Job, grown_bytes: int) -> tuple[str, Holder] | None:
    """Returns the growing variable that accounts for most, by its size or else by its graphs."""
    found = job.training.process.file.note(Holders).items()
    large = [one for one in found if one[1].bytes >= _EXPLAINED * max(1, grown_bytes)]
    graphs = [one for one in found if one[1].holds == "graphs"]
    return max(large or graphs, key=lambda one: (one[1].bytes, one[1].items), default=None)


def in_words(name: str, holder: Holder) -> tuple[str, str]:
    """Returns a sentence on a variable, and the advice."""
    what = f"{size(holder.bytes)} of {holder.holds} in {holder.items:,} items"
    if holder.holds == "graphs":
        kept = f"{holder.items:,} results" if holder.items > 1 else "a sum of results"
        what = f"{kept} with their graphs, and so every activation that no backward pass has freed"
    advice = _ADVICE.get(holder.holds, "Clear it now and then, or give it a limit.")
    return f"`{name}`, which is added to at {holder.where}, holds {what}.", advice


def _phase(growth: memory.Growth) -> str:
    return "the steps" if growth.phase == memory.LOOP else growth.phase


def find(job: Job, ledger: Ledger) -> Iterator[Finding]:
    for growth in memory.growth_of(job.training):
        grown = growth.last_bytes - growth.first_bytes
        message = (
            f"Memory growth: {'device ' * (growth.of == memory.DEVICE)}memory rose from "
            f"{size(growth.first_bytes)} to {size(growth.last_bytes)} in {duration(growth.seconds)}"
            f" without levelling off, mostly in {_phase(growth)}."
        )
        explain = next_commands.in_words(next_commands.explain(job))
        advice = f"No variable of the script accounts for it. For tensors that stay, run {explain}."
        if found := holder_of(job, grown):
            sentence, advice = in_words(*found)
            message += f" {sentence}"
        left_s = job.progress.eta_s if job.status == "running" else None
        is_fatal = growth.full_in_s is not None and (left_s or 0.0) > growth.full_in_s
        if growth.full_in_s is not None:
            tense = "will be" if job.status == "running" else "would have been"
            message += f" At this rate, it {tense} full in another {duration(growth.full_in_s)}"
            message += ", before the job ends." if is_fatal else "."
        yield Finding(
            kind="memory-growth",
            phase=None if growth.phase == memory.LOOP else growth.phase,
            severity="severe" if is_fatal else "moderate",
            where=found[1].where if found else None,
            message=message,
            advice=advice,
        )


def find_in_workers(job: Job, ledger: Ledger) -> Iterator[Finding]:
    process, workers = job.training.process, job.training_workers
    held = process.readings_of(Counter.CHILDREN_MEMORY_MIB).value << 20
    if len(held) < 2 or not workers:
        return
    least, most = int(held[: held.argmax() + 1].min()), int(held.max())
    own = process.highest(Counter.MEMORY_MIB) << 20
    if most - least < max(thresholds.WORKER_BYTES, thresholds.WORKER_SHARE * own):
        return
    # A page that is copied was resident before, so only new objects raise a worker's own figure.
    resident = (one.readings_of(Counter.MEMORY_MIB).value for one in workers)
    added = sum(int(np.ptp(one)) << 20 for one in resident if len(one)) / len(workers)
    is_copied = added * (process.loader.num_workers or 1) < (most - least) / 2
    if not (is_copied and process.loader.forks) and not _keeps_rising(held):
        return
    line = lines.most_seen(job.samples_of(phases.DATA))
    cause, advice = "Each keeps what it has loaded", "Cache the samples once, in one shared array."
    if is_copied:
        cause = "Reading a Python object writes its reference count, so each copies its page"
        advice = (
            "Keep the data set in a few arrays or tensors, and not in lists or dicts of objects."
        )
    yield Finding(
        kind="worker-memory",
        phase=phases.DATA,
        severity="moderate",
        where=where(line),
        message=f"Worker memory: the loader's workers' own memory grew from {size(least)} to "
        f"{size(most)} as they read the data set{at(line)}. {cause}.",
        advice=advice,
    )


def _keeps_rising(held: np.ndarray[tuple[int], np.dtype[np.int64]]) -> bool:
    """Whether it rose for long: workers that only start, or fill their queues, soon level off."""
    return int((np.diff(np.maximum.accumulate(held)) > held.max() / 50).sum()) >= 6
