"""Keeps a table small by merging its old, ordinary rows: for a live view, and for a long run."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from stepwatch._analysis.events.tables import UNKNOWN
from stepwatch._analysis.table import stalls
from stepwatch._analysis.table.node_times import OUTSIDE, NodeTimes
from stepwatch._analysis.table.step_table import Metrics, Steps, StepTable
from stepwatch._runfile import phases
from stepwatch._runfile.columns import Flags, Floats, Ints

MOST_ROWS = 400_000  # of a report
_FIRST_ROWS = 10_000  # they hold the warm-up, and most of the inspected rounds
_FEWEST_FIRST_ROWS = 128  # of each of many trainings
_MOST_COMPARED, COMPARED_BLOCK = 12_000, 64
RECENT_ROWS = 4096
RECENT_EVENTS = 128  # of each kind, and of epochs
RECURRING = (phases.ROLLOUT, phases.VALIDATION, phases.CHECKPOINT, phases.STARTUP)

_FROM_THE_FIRST = ("start", "host_start", "epoch", "opens_pass", "opens_training")
_FROM_THE_LAST = ("end", "cycle_end")
_MAY_BE_UNKNOWN = ("samples", "tokens", "environment_steps")


def compacted(table: StepTable) -> StepTable:
    """Returns a table with the same totals. Samples, pauses and compiles are left out."""
    if len(table) <= 2 * RECENT_ROWS:
        return table
    apart = _stay_apart(table)
    firsts = np.flatnonzero(apart | np.append(True, apart[:-1]))
    row_of = np.append(np.searchsorted(firsts, np.arange(len(table)), "right") - 1, [OUTSIDE, -1])
    opened = np.flatnonzero(table.epoch_edges.opens)
    dropped = max(0, len(opened) - RECENT_EVENTS)

    def epoch_of(epoch: Ints) -> Ints:
        return np.where(epoch < dropped, OUTSIDE, epoch - dropped)

    steps, metrics, cells = _merged(table.steps, firsts), table.metrics, table.times.cells()
    return StepTable(
        tree=table.tree,
        steps=steps.replace(epoch=epoch_of(steps.epoch)),
        times=NodeTimes.of(cells.replace(row=row_of[cells.row])),
        epoch_edges=table.epoch_edges[opened[dropped] if dropped else 0 :],
        epoch_times=NodeTimes(),
        samples=table.samples[:0],
        samples_ahead=table.samples[:0],
        gc_pauses=table.gc_pauses[:0],
        metrics=_averaged(metrics.replace(row=row_of[metrics.row], epoch=epoch_of(metrics.epoch))),
        compiles=table.compiles[:0],
        occasions=table.occasions[:0],
    )


def merged(table: StepTable) -> StepTable:
    """Returns a table with the same totals and events.

    Each training's first rows stay as they are, as do the recent ones, the unusual ones, and those
    on which ranks are compared.
    """
    steps, rows = table.steps, np.arange(len(table))
    openings = np.array([one.start for one in table.trainings()])
    opening = openings[np.searchsorted(openings, rows, "right") - 1]
    first_rows = max(_FEWEST_FIRST_ROWS, min(_FIRST_ROWS, MOST_ROWS // 8 // len(openings)))
    apart = (rows - opening < first_rows) | (rows < _FIRST_ROWS) | ~steps.is_whole
    apart |= rows >= len(table) - MOST_ROWS // 4
    cycles = np.cumsum(steps.cycles)
    apart |= (cycles - 1) // COMPARED_BLOCK % stride_for(int(cycles[-1])) == 0
    stall_s = stalls.within_passes(table, stalls.excess_s(table, table.training_s))
    apart[_unusual_rows(table, stall_s)] = True
    # By the steps' numbers, so that earlier groups are merged whole, into groups of one size.
    done = np.cumsum(steps.count)
    group = (done - 1) >> int(done[-1] // (MOST_ROWS // 16)).bit_length()
    begins = apart | np.append(True, apart[:-1]) | np.diff(group, prepend=-1).astype(bool)
    begins |= np.diff(steps.epoch, prepend=0).astype(bool)
    firsts = np.flatnonzero(begins)
    row_of = np.append(np.cumsum(begins) - 1, [OUTSIDE, -1])
    fresh = (np.diff(firsts, append=len(table)) > 1)[row_of[rows]] & ~steps.is_merged
    stalled = steps.merged_stall_ns + np.rint(stall_s * fresh * 1e9).astype(np.int64)
    each_ns, count = (steps.step_ns // steps.count)[fresh], steps.count[fresh]
    table = dataclasses.replace(
        table, merged_steps=table.merged_steps.with_steps(opening[fresh], each_ns, count)
    )

    def moved(events: Any) -> Any:
        return events.replace(row=row_of[events.row])

    events = {name: moved(one) for name, one in table.events().items()}
    events["metrics"] = _averaged(events["metrics"])
    return dataclasses.replace(
        table,
        steps=_merged(steps.replace(merged_stall_ns=stalled), firsts),
        times=table.times.summed(moved),
        epoch_times=table.epoch_times.summed(),
        **events,
    )


def stride_for(cycles: int) -> int:
    """Ranks are compared on one block of cycles in so many. A longer run's are among these."""
    return 1 << max(0, (cycles - 1) // _MOST_COMPARED).bit_length()


def _unusual_rows(table: StepTable, stall_s: Floats) -> Ints:
    """Returns the latest of each kind, which no other crowds out, and the longest stalls."""
    occasions, stalled = table.occasions, np.flatnonzero(stall_s)
    kinds = [stalled, np.flatnonzero(_opens_epoch_or_pass(table.steps))]
    for phase in (phases.VALIDATION, phases.CHECKPOINT, phases.COMPILE):
        own = table.tree.booked_to(phase)[occasions.node] & (occasions.row >= 0)
        kinds.append(occasions.row[own])
    longest = stalled[np.argsort(stall_s[stalled], kind="stable")[-RECENT_EVENTS:]]
    return np.concatenate([longest, *(rows[-MOST_ROWS // 16 :] for rows in kinds)])


def _opens_epoch_or_pass(steps: Steps) -> Flags:
    opens: Flags = np.diff(steps.epoch, prepend=0).astype(bool) | steps.opens_pass
    return opens


def _stay_apart(table: StepTable) -> Flags:
    steps, apart = table.steps, np.arange(len(table)) >= len(table) - RECENT_ROWS
    opens = _opens_epoch_or_pass(steps)
    events = [table.seconds_of(phase) > 0 for phase in RECURRING]
    events += [stalls.excess_s(table, table.training_s) > 0, opens, np.append(opens[1:], False)]
    for happened in (*events, steps.opens_training):
        apart[np.flatnonzero(happened)[-RECENT_EVENTS:]] = True
    return apart


def _merged(steps: Steps, firsts: Ints) -> Steps:
    columns = {
        name: np.add.reduceat(column, firsts, dtype=np.int64)
        for name, column in vars(steps).items()
    }
    columns |= {name: vars(steps)[name][firsts] for name in _FROM_THE_FIRST}
    lasts = np.append(firsts[1:], len(steps)) - 1
    columns |= {name: vars(steps)[name][lasts] for name in _FROM_THE_LAST}
    columns["is_whole"] = np.logical_and.reduceat(steps.is_whole, firsts)
    for name in _MAY_BE_UNKNOWN:
        columns[name][np.minimum.reduceat(vars(steps)[name], firsts) < 0] = UNKNOWN
    return Steps(**columns)


def _averaged(metrics: Metrics) -> Metrics:
    if not len(metrics):
        return metrics
    columns = [metrics.row, metrics.epoch, metrics.name, metrics.is_validation]
    keys, group = np.unique(np.stack(columns), axis=1, return_inverse=True)
    weight = np.maximum(metrics.weight, 1)
    with np.errstate(all="ignore"):
        totals = np.bincount(group.ravel(), weight)
        means = np.bincount(group.ravel(), metrics.value * weight) / totals
    return Metrics(keys[0], keys[1], keys[2], keys[3] > 0, means, totals.astype(np.float64))
