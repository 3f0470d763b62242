"""The job uses too many threads or too few, or leaves the machine's accelerator idle."""

from __future__ import annotations

from collections.abc import Iterator

from stepwatch._analysis import lines, machine_use
from stepwatch._analysis.job import Job
from stepwatch._findings import gain, inspected_operators, thresholds
from stepwatch._findings.costly_settings import costly
from stepwatch._findings.finding import Finding, where
from stepwatch._findings.ledger import Ledger
from stepwatch._runfile import phases
from stepwatch._units import counted


def find_too_many_threads(job: Job, ledger: Ledger) -> Iterator[Finding]:
    process = job.training.process
    threads, cores = process.settings.threads or 1, process.cores
    if threads == 1 or not cores or process.device_name:
        return
    loading = machine_use.system(job.training, job.workers).workers_cores_used or 0.0
    waited = machine_use.run_queue_s(job.training)
    is_over = threads + loading >= thresholds.OVERSUBSCRIBED * cores
    if is_over and ledger.severity(waited) == "severe" and ledger.severity(ledger.model_s()):
        fitting = max(1, int(cores - loading))
        shared = " for this rank" * ((process.file.ranks or 1) > 1)
        shared += f", of which the loader's workers use {loading:.1f}" * (loading >= 0.1)
        yield costly(
            ledger,
            "threads",
            cost=(cost := ledger.claim_of_model(waited)),
            evidence=f"{threads} threads{{at}} share {cores:.3g} "
            f"core{'s' * (cores != 1)}{shared}; "
            f"the loop waits for a core for {ledger.of_loop(waited)}",
            where=process.settings.lines.get("threads"),
            edit=f"Call torch.set_num_threads({fitting}), or set OMP_NUM_THREADS={fitting}.",
            # Some of that wait is for the other threads' share of the work.
            prediction=gain.between(job, f"With {counted(fitting, 'thread')}", 0.0, cost),
        )


def find_one_thread(job: Job, ledger: Ledger) -> Iterator[Finding]:
    process, seconds = (
        job.training.process,
        min(inspected_operators.in_products_s(job), ledger.model_s()),
    )
    if process.settings.threads != 1 or ledger.severity(seconds) != "severe":
        return
    loading = machine_use.system(job.training, job.workers).workers_cores_used or 0.0
    if (free := int((process.cores or 0) - loading)) > thresholds.IDLE_CORES:
        yield costly(
            ledger,
            "threads",
            cost=ledger.claim_of_model(seconds * (1 - 1 / free)),
            evidence=f"one thread{{at}} runs the matrix products, which take "
            f"{ledger.of_loop(seconds)}, while {free - 1} cores are idle",
            where=process.settings.lines.get("threads"),
            edit=f"Call torch.set_num_threads({free}), or unset OMP_NUM_THREADS.",
            prediction=gain.between(
                job, f"With {free} threads", seconds / 2, seconds * (1 - 1 / free)
            ),
        )


def find_unused_device(job: Job, ledger: Ledger) -> Iterator[Finding]:
    settings = job.training.process.settings
    if (
        settings.unused_device
        and ledger.severity(seconds := inspected_operators.in_products_s(job)) == "severe"
    ):
        yield costly(
            ledger,
            "device",
            cost=ledger.claim_of_model(seconds),
            evidence=f"the model is on the CPU{{at}}, where its matrix products take "
            f"{ledger.of_loop(seconds)}, but this machine has a {settings.unused_device} device",
            where=settings.lines.get("device"),
            edit=f'Move the model and each batch there with .to("{settings.unused_device}").',
        )


def find_slow_copies(job: Job, ledger: Ledger) -> Iterator[Finding]:
    process, seconds = job.training.process, ledger.left_s(phases.TRANSFER)
    is_unpinned, blocks = (
        process.loader.pin_memory is False,
        not process.settings.lines.get("non_blocking"),
    )
    if not (process.device_name and process.settings.lines and ledger.severity(seconds)):
        return
    if is_unpinned or blocks:
        line = where(lines.culprit(job.samples_of(phases.TRANSFER)))
        edits = ["pass pin_memory=True to the DataLoader"] * is_unpinned
        edits += ["copy with .to(device, non_blocking=True)"] * blocks
        cause = "the loader's memory is not pinned" if is_unpinned else "each copy blocks"
        yield costly(
            ledger,
            "pin_memory" if is_unpinned else "non_blocking",
            phase=phases.TRANSFER,
            cost=ledger.claim(phases.TRANSFER),
            evidence=f"{cause}{{at}}, and copies to the device take {ledger.of_loop(seconds)}",
            where=(is_unpinned and process.settings.lines.get("loader")) or line,
            edit=(edit := ", and ".join(edits))[0].upper() + edit[1:] + ".",
            prediction=gain.between(job, "With asynchronous copies", 0.0, seconds),
        )
