"""The job died for lack of memory. It says which case that was."""

from __future__ import annotations

import re
from collections.abc import Iterator

from stepwatch._analysis import memory
from stepwatch._analysis.events.backdated import Counter
from stepwatch._analysis.job import Job
from stepwatch._findings import memory_growth, next_commands
from stepwatch._findings.finding import Finding, at
from stepwatch._findings.ledger import Ledger
from stepwatch._runfile import notes, phases
from stepwatch._runfile.memory_errors import tells_of_no_memory
from stepwatch._units import percent, size

_SIGKILL = (-9, 128 + 9)  # as a launcher or a shell reports it
_NEARLY_FULL = 0.9
_NOTABLE = 0.15  # of a card
_LONG_BATCH = 1.25  # times the largest before it
_UNITS = {"bytes": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}

_Case = tuple[str, str, str]  # its name, a sentence on it, and the advice


def find(job: Job, ledger: Ledger) -> Iterator[Finding]:
    if not job.first or not (evidence := _evidence(job)):
        return
    where = job.error.where if job.error else job.progress.where
    peak = job.first.highest(Counter.MEMORY_MIB) << 20
    growing = memory.growth_of(job.training)
    grown = max((one.last_bytes - one.first_bytes for one in growing), default=peak // 2)
    holder = memory_growth.holder_of(job, grown)
    # A sum of losses holds little once their backward passes have run.
    holder = holder if holder and (holder[1].items > 1 or growing or _in_validation(job)) else None
    case = _of_the_card(job.error.message or "" if job.error else "")
    if holder and not case:
        case = "growth", *memory_growth.in_words(*holder)
    name, sentence, advice = case or _case(job, ledger, bool(growing))
    yield Finding(
        kind="out-of-memory",
        severity="severe",
        limited_by=name,
        where=holder[1].where if holder and name == "growth" else where,
        message=f"Out of memory: {evidence}{at(where)}. {sentence}",
        advice=advice,
    )


def _evidence(job: Job) -> str | None:
    error, end, host = job.error, job.noted(notes.End), memory.memory_of(job.training).host
    limit = (
        f" of {size(host.limit_bytes)}, set by {host.limited_by}"
        if host and host.limit_bytes
        else ""
    )
    if error and _lacks_shared_memory(job):
        return "a loader's worker found no room in /dev/shm"
    if error and tells_of_no_memory(error.type, error.message):
        return "an allocation failed"
    lost_a_worker = error and "killed by signal: Killed" in (error.message or "")
    if not (lost_a_worker or end.exit_status in _SIGKILL or job.status == "killed"):
        return None
    who = "a loader's worker" if lost_a_worker else "the job"
    if end.oom_kills:
        return f"the kernel killed {who} at the limit{limit}"
    last = job.training.process.readings_of(Counter.MEMORY_MIB).value[-1:].sum() << 20
    if end.oom_kills is None and host and host.limit_bytes:
        share = (last + (host.workers_bytes or 0)) / host.limit_bytes
        if share >= _NEARLY_FULL:
            return f"{who} was killed while it used {percent(share)} of the limit{limit}"
    return None


def _lacks_shared_memory(job: Job) -> bool:
    message = job.error.message if job.error else None
    return bool(re.search(r"shared memory|\(shm\)", message or ""))


def _in_validation(job: Job) -> bool:
    return job.training.process.thread.last_phase == phases.VALIDATION


def _of_the_card(message: str) -> _Case | None:
    """Goes by the figures in the message of CUDA's allocator."""

    def figure(pattern: str) -> float:
        found = re.search(pattern.format(r"([\d.]+) (bytes|[KMG]iB)"), message)
        return float(found[1]) * _UNITS[found[2]] if found else 0.0

    capacity, asked = figure("total capac\\w+ of {}"), figure("allocate {}")
    allocated, unused = figure("{} is allocated by"), figure("{} is reserved by PyTorch but")
    own = figure("this process has {}") or allocated + unused + _NOTABLE * capacity
    if (
        capacity
        and (others := capacity - figure("of which {} is free") - own) > _NOTABLE * capacity
    ):
        sentence = f"Other processes held {size(others)} of the card's {size(capacity)}."
        return "another process", sentence, "End them, or choose a card with CUDA_VISIBLE_DEVICES."
    if capacity and unused > max(asked, _NOTABLE * capacity):
        sentence = f"The allocator had {size(unused)} unused, but not {size(asked)} in one piece."
        return "fragmentation", sentence, "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True."
    return None


def _case(job: Job, ledger: Ledger, grows: bool) -> _Case:
    thread, explain = (
        job.training.process.thread,
        next_commands.in_words(next_commands.explain(job)),
    )
    if _lacks_shared_memory(job):
        shared = job.training.process.file.note(notes.MemoryLimit).shared
        sentence = f"It holds {size(shared)}." if shared else "Batches are handed over there."
        return (
            "shared memory",
            sentence,
            "Enlarge it, as with Docker's --shm-size, or use fewer workers.",
        )
    if in_workers := job.has_steps and next(memory_growth.find_in_workers(job, ledger), None):
        return "workers", "The loader's workers kept growing.", in_workers.advice
    if grows:
        advice = f"For the tensors that each step leaves behind, run {explain}."
        return "growth", "Memory had been growing all through the loop.", advice
    if _in_validation(job):
        advice = "Validate under torch.no_grad(), with smaller batches, and keep only sums."
        return phases.VALIDATION, "Training fits, but validation doesn't.", advice
    if thread.last_phase == phases.CHECKPOINT:
        advice = "Save the state_dict in parts, and make no copy of the model for it."
        return phases.CHECKPOINT, "Training fits, but saving doesn't.", advice
    if thread.last_input >= _LONG_BATCH:
        sentence = f"The last batch was {thread.last_input:.1f} times as large as any before it."
        return "long batch", sentence, "Limit the samples' length, or fill batches by their tokens."
    if thread.last_phase not in phases.MODEL_WORK and not job.has_steps:
        advice = "Load less at a time, or map the data from disk, or ask for more memory."
        return phases.STARTUP, "That was before the first step.", advice
    advice = f"Use smaller batches, and accumulate gradients. For what fills it, run {explain}."
    if (job.work.steps or 0) > 2:
        return "unknown", "Earlier steps had fitted, and no growth was seen.", advice
    return "step", "A single step doesn't fit.", advice
