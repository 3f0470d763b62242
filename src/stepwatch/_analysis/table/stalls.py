"""Cycles that took far longer than those around them."""

from __future__ import annotations

import numpy as np

from stepwatch._analysis.events.positions import spread
from stepwatch._analysis.table.step_table import StepTable
from stepwatch._runfile.columns import Floats, Ints, narrow

STALL = 2.5  # times the usual cycle
_SHORTEST_STALL_S = 0.005
_NEIGHBOURS = 64  # cycles whose median is the usual one


def usual_ns(table: StepTable) -> Ints:
    each = table.training_s / table.steps.count
    usual = np.zeros(len(table))
    for rows in table.trainings():
        blocks = max(1, len(rows) // _NEIGHBOURS)
        size = len(rows) // blocks
        ordered = np.sort(each[rows.start :][: blocks * size].reshape(blocks, size))
        medians = np.zeros(blocks + 2)
        medians[1:-1] = (ordered[:, size // 2] + ordered[:, (size - 1) // 2]) / 2
        # Next to a change of pace, the slower pace is the usual one.
        medians = np.maximum(np.maximum(medians[:-2], medians[1:-1]), medians[2:])
        usual[rows.start : rows.stop] = spread(np.arange(1, blocks) * size, medians, len(rows))
    return narrow(np.rint(usual * table.steps.count * 1e9))


def excess_s(table: StepTable, seconds: Floats, factor: float | Floats = STALL) -> Floats:
    """Returns by how much each cycle's `seconds` pass the usual, or 0 if it is no stall."""
    excess, long = np.zeros(len(seconds)), seconds > table.steps.usual_ns * (factor / 1e9)
    long &= ~table.steps.is_merged
    by = seconds[long] - table.steps.usual_ns[long] / 1e9
    excess[np.flatnonzero(long)[by > _SHORTEST_STALL_S]] = by[by > _SHORTEST_STALL_S]
    return excess


def within_passes(table: StepTable, excess: Floats) -> Floats:
    """Returns the stalls without those that are mostly a wait for a pass's first batch."""
    steps = table.steps
    return np.where(steps.opens_pass & (steps.wait_ns / 1e9 > excess / 2), 0.0, excess)
