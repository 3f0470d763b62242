"""Finds steps in a script that doesn't mark them.

Backward passes are grouped: a batch from a loader starts a new step, and while no loader feeds
the loop, so does a new round of the optimizers.
"""

from __future__ import annotations

import numpy as np

from stepwatch._analysis.booking import rounds
from stepwatch._analysis.booking.evidence import Evidence
from stepwatch._analysis.booking.indices import (
    NEVER,
    any_between,
    first_of_each,
    last_before,
    last_of_each,
    merge,
    next_after,
)
from stepwatch._analysis.booking.steps import Steps
from stepwatch._analysis.booking.timeline import Timeline
from stepwatch._runfile import ops, phases
from stepwatch._runfile.tracks import Flags, Ints, Marks


def inferred_steps(timeline: Timeline, seen: Evidence) -> Steps:
    if len(seen.learning):
        return _from_learning(timeline, seen)
    if len(seen.batches):
        return _from_batches(timeline, seen)
    ends = rounds.optimizer_phase_ends(timeline)
    first = max(1, 2 * ends[0] - ends[1] + 1) if len(ends) > 1 else 1
    return Steps.without_batches(np.append(first, ends)[:-1], ends)


def _from_batches(timeline: Timeline, seen: Evidence) -> Steps:
    """With no sign of learning, each batch is a step."""
    at = seen.batches.index
    start = _fetch_starts(timeline, seen, seen.batches)
    end = np.minimum(next_after(merge(seen.fetches.index, seen.passes.index), at), timeline.last)
    opens = first_of_each(seen.batches.subject.astype(np.int64))
    # Where a pass that was left early ends is unknown, so its last batch is left out.
    keep = ~np.append(opens[1:], True) | np.isin(seen.batches.subject, seen.drains.subject)
    fused = np.ones(len(at), np.int64)
    return Steps(start[keep], end[keep], seen.batches.value[keep], fused[keep], opens[keep])


def _from_learning(timeline: Timeline, seen: Evidence) -> Steps:
    batches = _used_batches(seen)
    first_work = seen.learning[_opens_step(timeline, seen, batches)]
    work = merge(seen.learning, seen.updates.index)
    last_work = last_before(work, np.append(first_work[1:], NEVER))

    owner = np.searchsorted(first_work, batches.index)
    leads = first_of_each(owner) & (owner < len(first_work))
    start = np.append(_first_start(timeline, seen, last_work), last_work[:-1])
    fetched = _fetch_starts(timeline, seen, batches)[leads]
    start[owner[leads]] = np.where(
        owner[leads] > 0, np.maximum(fetched, start[owner[leads]]), fetched
    )

    opens_pass = np.zeros(len(start), bool)
    opens_pass[owner[leads]] = first_of_each(batches.subject[leads].astype(np.int64))
    end = _ends(seen, start, last_work, opens_pass)
    if not len(seen.drains) and opens_pass.sum() == len(
        batches
    ):  # `next(iter(loader))` makes no epochs
        opens_pass[:] = False
    size = _sizes(batches.value, owner, opens_pass)
    if not len(batches):
        size = _sizes_of_feeds(timeline, seen, last_work)
    return Steps(start, end, size, np.ones(len(start), np.int64), opens_pass)


def _used_batches(seen: Evidence) -> Marks:
    """Without the batch that a `break` leaves unused at the end of a pass."""
    batches = seen.batches
    last = len(batches) - 1 - np.unique(batches.subject[::-1], return_index=True)[1]
    last = last[~np.isin(batches.subject[last], seen.drains.subject)]
    at = batches.index[last]
    used = np.ones(len(batches), bool)
    used[last] = next_after(seen.learning, at) < next_after(seen.passes.index, at)
    return batches.where(used)


def _opens_step(timeline: Timeline, seen: Evidence, batches: Marks) -> Flags:
    at = seen.learning
    before = np.append(-1, at[:-1])
    fetched = any_between(merge(batches.index, seen.drains.index), before, at)

    numbers, count = np.unique(batches.subject, return_counts=True)
    # One batch that was peeked at and kept doesn't make a loader that feeds the loop.
    feeding = batches.index[np.isin(batches.subject, numbers[count > 1])]
    lone = np.isin(batches.subject, seen.drains.subject)
    feeding = merge(feeding, batches.index[lone])
    fed = last_before(feeding, at) > last_before(seen.drains.index, at)

    updates = seen.updates.index
    if len(updates):
        round_of = np.append(np.cumsum(rounds.opens_round(seen.updates, batches.index)), -1)
        in_round = round_of[np.searchsorted(updates, at)]
        skipped = any_between(timeline.marks(ops.ROUND).index, before, at)
        skipped &= ~any_between(updates, before, at)
        # Gradients after the last update belong to a round that never ended.
        new_round = (first_of_each(in_round) & (in_round >= 0)) | skipped
    else:
        new_round = np.ones(len(at), bool)
    opens: Flags = fetched | (new_round & ~fed) | (before < 0)
    return opens


def _fetch_starts(timeline: Timeline, seen: Evidence, batches: Marks) -> Ints:
    """Where the wait for each batch starts. For a pass's first, that is when workers start."""
    start = np.maximum(last_before(seen.fetches.index, batches.index), 0)
    numbers, first = np.unique(batches.subject, return_index=True)
    _, known, opening = np.intersect1d(numbers, seen.passes.subject, return_indices=True)
    first, opened = first[known], seen.passes.index[opening]
    idle = timeline.time_in(~timeline.inside(phases.DATA), opened, start[first])
    start[first] = np.where(idle < ops.SAME_STEP_NS, opened, start[first])
    return start


def _first_start(timeline: Timeline, seen: Evidence, last_work: Ints) -> int:
    """With no fetch to go by: as many forward calls back as the second step has."""
    calls = np.searchsorted(seen.forwards.index, last_work[:2])
    if calls[0] == 0:
        return max(1, int(last_work[0]) - 1)
    per_step = max(1, calls[-1] - calls[0])
    start = int(seen.forwards.index[max(0, calls[0] - per_step)])
    # A step that is one compiled function is compiled just before it first runs.
    for began, ended in reversed(
        list(zip(*timeline.stretches(timeline.inside(phases.COMPILE)), strict=True))
    ):
        if (
            0 <= start - ended <= 2
            and timeline.time[start] - timeline.time[ended] < ops.SAME_STEP_NS
        ):
            start = int(began)
    return start


def _ends(seen: Evidence, start: Ints, last_work: Ints, opens_pass: Flags) -> Ints:
    """A step lasts until the next fetch of its pass, even the one that finds the pass drained."""
    following = np.append(start[1:], NEVER)
    drain = next_after(seen.drains.index, last_work)
    goes_on = np.append(~opens_pass[1:], False)
    last_fetch = np.maximum(last_before(seen.fetches.index, drain), last_work)
    return np.where(drain < following, last_fetch, np.where(goes_on, following, last_work))


def _sizes(sizes: Ints, owner: Ints, opens_pass: Flags) -> Ints:
    steps = len(opens_pass)
    sizes, owner = sizes[owner < steps], owner[owner < steps]
    count = np.bincount(owner, minlength=steps)
    if not count.all() and len(sizes) >= steps:
        return sizes[:steps]  # fetched ahead: they are used in the order in which they came
    # A resumed pass starts by skipping batches.
    from_the_end = np.flatnonzero(last_of_each(owner)).repeat(count[count > 0]) - np.arange(
        len(owner)
    )
    usual = np.median(count[~opens_pass]) if not opens_pass.all() else NEVER
    used = ~opens_pass[owner] | (from_the_end < usual) | (usual == 0)
    total = np.bincount(owner[used], sizes[used], steps).astype(np.int64)
    unknown = (count == 0) | (np.bincount(owner, sizes < 0, steps) > 0)
    return np.where(unknown, ops.UNKNOWN_SIZE, total)


def _sizes_of_feeds(timeline: Timeline, seen: Evidence, last_work: Ints) -> Ints:
    """What was fed up to a step's first update: further optimizers see the same samples."""
    fed, steps = timeline.marks(ops.SAMPLES, outside=phases.NOT_TRAINING), len(last_work)
    owner = np.searchsorted(last_work, fed.index)
    first_update = next_after(seen.updates.index, np.append(-1, last_work))
    counts = (owner < steps) & (fed.index < first_update[owner])
    owner, sizes = owner[counts], fed.value[counts]
    known = (np.bincount(owner, minlength=steps) > 0) & ~np.bincount(
        owner, sizes < 0, steps
    ).astype(bool)
    return np.where(known, np.bincount(owner, sizes, steps).astype(np.int64), ops.UNKNOWN_SIZE)
