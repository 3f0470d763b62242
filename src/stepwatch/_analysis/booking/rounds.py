"""Rounds of the optimizers."""

from __future__ import annotations

import numpy as np

from stepwatch._analysis.booking.indices import first_of_each
from stepwatch._analysis.booking.steps import Steps
from stepwatch._analysis.booking.timeline import Timeline
from stepwatch._runfile import phases
from stepwatch._runfile.format import AUTOMATIC
from stepwatch._runfile.tracks import Flags, Ints, Marks


def opens_round(updates: Marks, fences: Ints) -> Flags:
    """A round lasts until an optimizer runs again, or until one of the fences."""
    if len(np.unique(updates.value)) <= 1:
        return np.ones(len(updates), bool)
    optimizers: list[int] = updates.value.tolist()
    opens = first_of_each(np.searchsorted(fences, updates.index))
    last_use = {optimizer: at for at, optimizer in enumerate(optimizers)}
    met: set[int] = set()
    in_round: set[int] = set()
    for at, optimizer in enumerate(optimizers):
        takes_over = optimizer not in met and last_use[optimizers[at - 1]] < at
        if opens[at] or optimizer in in_round or takes_over:
            opens[at], in_round = True, set()
        met.add(optimizer)
        in_round.add(optimizer)
    return opens


def optimizer_phase_ends(timeline: Timeline) -> Ints:
    """Where an `optimizer` phase that was marked by hand ends."""
    by_hand = np.array(
        [
            any(text == phases.OPTIMIZER and kind != AUTOMATIC for text, kind in stack)
            and not any(text in phases.NOT_TRAINING for text, _ in stack[:1])
            for stack in timeline.stacks
        ]
    )
    ends = timeline.stretches(by_hand)[1]
    return ends[~timeline.inside(phases.PAUSED)[timeline.node[ends]]]


def count_updates(timeline: Timeline, updates: Marks, steps: Steps) -> int | None:
    if len(updates):
        return int(opens_round(updates, steps.start).sum())
    # By hand there is no telling one optimizer from another, so a step has one round at most.
    ends = optimizer_phase_ends(timeline)
    if not len(ends) or not len(steps):
        return None
    return len(np.unique(np.searchsorted(steps.start, ends)))
