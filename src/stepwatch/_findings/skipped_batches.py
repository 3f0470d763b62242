"""The loop loads batches only to drop them."""

from __future__ import annotations

import os
from collections.abc import Iterator

from stepwatch._analysis.events.phase_tree import SKIPPED_DATA
from stepwatch._analysis.job import Job
from stepwatch._findings import thresholds
from stepwatch._findings.finding import Finding, at
from stepwatch._findings.ledger import Ledger
from stepwatch._runfile import phases
from stepwatch._units import duration, percent

_BEFORE_THE_LOOP = (
    "Start the loader where it left off: give it a sampler of the remaining indices, "
    "or restore the state of torchdata's StatefulDataLoader."
)
_IN_THE_LOOP = "Leave those samples out in the sampler or the data set, before they are loaded."


def before_the_loop_s(job: Job) -> float:
    """Returns the part of startup that went to dropped batches."""
    table = job.training.table
    nodes = table.tree.holding(SKIPPED_DATA) & table.tree.booked_to(phases.STARTUP)
    return sum(ns for node, ns in table.times.totals().items() if nodes[node]) / 1e9


def find(job: Job, ledger: Ledger) -> Iterator[Finding]:
    table, process = job.training.table, job.training.process
    skipped = process.thread.skipped
    if not skipped.batches:
        return
    nodes = table.tree.holding(SKIPPED_DATA) & table.tree.booked_to(phases.OTHER)
    early_s, each_s = before_the_loop_s(job), table.seconds(nodes)
    share = (early_s + float(each_s.sum())) / (early_s + ledger.active_s)
    if share < thresholds.MODERATE:
        return
    cost = early_s + (ledger.claim(phases.OTHER, each_s) if each_s.any() else 0.0)
    level = "severe" if share >= thresholds.SEVERE else "moderate"
    places = [f"{os.path.basename(file)}:{line}" for file, line, _ in process.loop_source.skips]
    where = places[0] if len(places) == 1 else None
    when = "once" if skipped.occasions == 1 else f"on {skipped.occasions:,} occasions"
    is_early = early_s > cost / 2
    part = f"{duration(cost)} before the first step" if is_early else ledger.of_loop(cost)
    # The count is the thread's, which may have trained further models.
    what = (
        "batches"
        if job.training.is_a_part
        else f"{skipped.batches:,} batch{'es' * (skipped.batches > 1)}"
    )
    yield Finding(
        kind="skipped-batches",
        phase=phases.STARTUP if is_early else phases.OTHER,
        cost_s=cost,
        severity=level,
        where=where,
        message=f"Skipped batches ({level}): the loop loads and drops {what}"
        f"{f', {when}' * (not job.training.is_a_part)}{at(where)}. That takes {part}"
        f"{f', or {percent(cost / (job.wall_s or cost))} of the run' * is_early}.",
        advice=_BEFORE_THE_LOOP if is_early else _IN_THE_LOOP,
    )
