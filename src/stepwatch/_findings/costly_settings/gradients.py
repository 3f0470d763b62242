"""Gradients that nothing needs are computed, or those that are needed are applied slowly."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from stepwatch._analysis import layers, lines
from stepwatch._analysis.events.lookups import call_sites_of, layer_names_of
from stepwatch._analysis.job import Job
from stepwatch._findings import gain, thresholds
from stepwatch._findings.costly_settings import costly
from stepwatch._findings.finding import Finding
from stepwatch._findings.ledger import Ledger
from stepwatch._runfile import phases
from stepwatch._units import counted


def _name_of(job: Job, numbers: list[str]) -> str:
    """Returns the innermost layer that holds all of these."""
    known = layer_names_of(job.training.process.file)
    paths = [[known[n].model, *filter(None, known[n].path.split("."))] for n in numbers]
    shared = itertools.takewhile(lambda parts: len(set(parts)) == 1, zip(*paths, strict=False))
    return ".".join([parts[0] for parts in shared] or paths[0])


def find_unused(job: Job, ledger: Ledger) -> Iterator[Finding]:
    rounds = job.training.rounds
    if not (unused := [str(number) for one in rounds[-1:] for number in one.unused_layers]):
        return
    spent = layers.own_seconds(job.training)[phases.BACKWARD]
    seconds = sum(spent.get(number, 0.0) for number in unused)
    if ledger.severity(seconds / 2):
        name = _name_of(job, unused)
        yield costly(
            ledger,
            "unused_gradients",
            phase=phases.BACKWARD,
            cost=ledger.claim(phases.BACKWARD, seconds),
            evidence=f"backward{{at}} computes gradients for {counted(len(unused), 'layer')} "
            f"of {name} that no optimizer updates, which takes {ledger.of_loop(seconds)}",
            where=rounds[-1].sites[0],
            edit="Call requires_grad_(False) on them, or run them under torch.no_grad().",
            # Gradients still pass through them if a trained layer comes first.
            prediction=gain.between(job, "Without those gradients", seconds / 3, seconds),
        )


def find_in_validation(job: Job, ledger: Ledger) -> Iterator[Finding]:
    training, tree = job.training, job.training.table.tree
    nodes = tree.booked_to(phases.VALIDATION) & tree.inside(phases.FORWARD)
    seconds = min(float(training.table.seconds(nodes).sum()), ledger.left_s(phases.VALIDATION))
    if ledger.severity(seconds) != "severe":
        return
    seen = {
        frame.where for one, *_ in lines.in_loop(training, nodes).stacks() for frame in one.frames
    }
    sites = [one for one in call_sites_of(training.process.file).values() if one.where in seen]
    sites = [one for one in sites if not (one.is_loss or (one.in_train_mode and one.with_grad))]
    if sites and all(one.with_grad for one in sites):
        yield costly(
            ledger,
            "validation_gradients",
            phase=phases.VALIDATION,
            cost=0.0,
            evidence="validation calls the model with gradients on{at}, so it builds a graph "
            f"and keeps every activation; those calls take {ledger.of_loop(seconds)}",
            where=sites[0].where,
            edit="Run validation under `with torch.no_grad():`.",
        )


def find_dense_embedding(job: Job, ledger: Ledger) -> Iterator[Finding]:
    training, settings = job.training, job.training.process.settings
    tables = {
        number: size
        for one in training.rounds
        for number, size in one.dense_tables.items()
        if size[2] <= thresholds.ROWS_LOOKED_UP * size[0]
    }
    if not (tables and settings.optimizers):
        return
    elements = sum(rows * width for rows, width, _ in tables.values())
    share = min(1.0, elements / max(1, sum(one.elements for one in settings.optimizers)))
    updating, spent = share * ledger.left_s(phases.OPTIMIZER), layers.own_seconds(training)
    clearing = sum(spent[phases.BACKWARD].get(number, 0.0) for number in tables)
    if share < thresholds.MAIN_PART or elements < thresholds.LARGE_TABLE:
        return
    if ledger.severity(updating + clearing) == "severe":
        number = max(tables, key=lambda one: tables[one][0] * tables[one][1])
        rows, _, lookups = tables[number]
        cost = ledger.claim(phases.OPTIMIZER, updating) + ledger.claim(phases.BACKWARD, clearing)
        yield costly(
            ledger,
            "dense_embedding",
            phase=phases.OPTIMIZER,
            cost=cost,
            evidence=f"the embedding {_name_of(job, [number])}{{at}} gets a dense gradient: a "
            f"step looks up {lookups:,} of its {rows:,} rows, but backward and the optimizer "
            f"touch them all, which takes {ledger.of_loop(cost)}",
            where=settings.lines.get("embedding"),
            edit="Pass sparse=True, and train its weight with SGD, Adagrad or SparseAdam.",
            prediction=gain.between(job, "With a sparse gradient", 0.7 * cost, cost),
        )


def find_looping_optimizer(job: Job, ledger: Ledger) -> Iterator[Finding]:
    settings, seconds = job.training.process.settings, ledger.left_s(phases.OPTIMIZER)
    looping = [one for one in settings.optimizers if one.loops]
    tensors, updates = sum(one.tensors for one in looping), job.training.work.updates or 0
    if tensors < thresholds.MANY_TENSORS or ledger.share(seconds) < thresholds.LOOPING_OPTIMIZER:
        return
    if seconds <= thresholds.TENSOR_S * tensors * updates:
        optimizer = max(looping, key=lambda one: one.tensors)
        edit = "Update them together, with the torch._foreach_ functions."
        yield costly(
            ledger,
            "fused_optimizer",
            phase=phases.OPTIMIZER,
            cost=ledger.claim(phases.OPTIMIZER, seconds * 0.8),
            evidence=f"{optimizer.type}{{at}} updates {tensors:,} tensors one by one, which takes "
            f"{ledger.of_loop(seconds)}",
            where=settings.lines.get("optimizer"),
            edit=f"Pass {optimizer.options[0]}=True." if optimizer.options else edit,
            prediction=gain.between(job, "Updated together", seconds / 5, seconds * 0.9),
        )
