"""Updates, and the trainings that they belong to."""

from __future__ import annotations

from collections.abc import Set

import numpy as np

from stepwatch._analysis.events.positions import count_before, first_of_each, next_after
from stepwatch._analysis.events.tables import Events, Updates
from stepwatch._analysis.events.timeline import Timeline
from stepwatch._runfile import phases
from stepwatch._runfile.columns import Flags, Ints
from stepwatch._runfile.format import AUTOMATIC
from stepwatch._runfile.notes import LoopSource

_FEWEST_UPDATES = 2  # an optimizer that is made for one update is no training of its own


def opens_round(updates: Updates, fences: Ints) -> Flags:
    """Returns which updates begin a round, which lasts until an optimizer runs again or a fence."""
    if (updates.optimizer == updates.optimizer[:1]).all():
        return np.ones(len(updates), bool)
    optimizers: list[int] = updates.optimizer.tolist()
    opens = first_of_each(count_before(fences, updates.at))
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


def marked_by_hand(timeline: Timeline) -> Ints:
    """Returns where each `optimizer` phase that the user marked ends."""
    by_hand = [
        any(text == phases.OPTIMIZER and kind != AUTOMATIC for text, kind in stack)
        and not any(text in phases.NOT_TRAINING for text, _ in stack[:1])
        for stack in timeline.tree.stacks
    ]
    ends = timeline.stretches(np.array(by_hand))[1]
    return ends[~timeline.tree.inside(phases.PAUSED)[timeline.node[ends]]]


def positions(events: Events, marked: Ints, starts: Ints, source: LoopSource) -> Ints:
    """Returns the position before each update's end, where the next step may already start."""
    if len(events.updates):
        return events.updates.at[opens_round(events.updates, starts)] - 1
    if len(marked):
        # Marks don't tell one optimizer from another, so a step has one round at most.
        return marked[first_of_each(count_before(starts, marked))] - 1
    at = events.backwards.at
    if source.update and not source.updates_after_each_backward:
        # Gradients accumulate, so only a `no_grad` block with no model call shows an update.
        block_end = next_after(events.no_grad_ends, at)
        at = at[block_end < np.minimum(next_after(events.calls.at, at), next_after(at, at))]
    return at - 1 if source.update else at[:0]


def learners_of(events: Events) -> Updates:
    """Returns the updates, or else the first model call before each backward pass."""
    if len(events.updates):
        return events.updates
    calls = events.calls[events.calls.with_grad & ~events.calls.is_loss]
    calls = calls[first_of_each(count_before(events.backwards.at, calls.at))]
    return Updates(calls.at, calls.model)


def takeovers(learners: Updates, known: Set[int]) -> list[tuple[int, int]]:
    """Returns the two updates between which a new optimizer replaces all others for good."""
    if (learners.optimizer == learners.optimizer[:1]).all():
        return []
    numbers, first, uses = np.unique(learners.optimizer, return_index=True, return_counts=True)
    last = len(learners) - 1 - np.unique(learners.optimizer[::-1], return_index=True)[1]
    found, others_until = [], -1
    for one in np.argsort(first).tolist():
        is_new = int(numbers[one]) not in known and uses[one] >= _FEWEST_UPDATES
        if is_new and 0 <= others_until < first[one]:
            found.append((int(learners.at[others_until]), int(learners.at[first[one]])))
        others_until = max(others_until, int(last[one]))
    return found
