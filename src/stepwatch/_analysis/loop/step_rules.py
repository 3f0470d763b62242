"""Where steps start and end: the one definition of a step.

Each rule returns the steps with the reason for them, or None. The first that finds any counts.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from stepwatch._analysis.events.phase_tree import SKIPPED_DATA
from stepwatch._analysis.events.positions import (
    NEVER,
    among,
    any_between,
    count_before,
    first_of_each,
    last_before,
    last_of_each,
    merge,
    next_after,
)
from stepwatch._analysis.events.tables import BY_TRAINER, UNKNOWN, Events, LoaderEvents, ModelCalls
from stepwatch._analysis.events.timeline import Timeline
from stepwatch._analysis.loop import updates
from stepwatch._analysis.loop.rules import INFERRED, MARKS, TRAINER, Reason
from stepwatch._runfile import ops, phases
from stepwatch._runfile.columns import Flags, Ints, Table

NO_LEARNING = Reason(INFERRED, "No backward pass or optimizer was seen, so each batch is a step.")
ONLY_CALLS = Reason(
    INFERRED, "Nothing is learnt and no loader was seen, so each model call is a step."
)
_FEWEST_CALLS = 3  # fewer may be a check of the model's shapes


@dataclass(frozen=True)
class StepBounds(Table):
    """A row is a step, or several that a framework fused into one call."""

    start: Ints  # positions
    end: Ints
    count: Ints
    samples: Ints  # as the loader or the marks gave them
    has_batch: Flags
    opens_pass: Flags

    @classmethod
    def bare(cls, start: Ints, end: Ints) -> StepBounds:
        ones, no = np.ones(len(start), np.int64), np.zeros(len(start), bool)
        return cls(start, end, ones, ones * UNKNOWN, no, no)


Found = tuple[StepBounds, Reason] | None


def are_declared(timeline: Timeline, events: Events, has_ended: bool) -> Found:
    """Finds the steps that a trainer declares, or else those that the user marks."""
    said = events.declared
    if not len(said.step_batches):
        return None
    by = said.step_batches.by.max()
    batches, begins, stops, counts = (
        one[one.by == by]
        for one in (said.step_batches, said.step_starts, said.step_ends, said.step_counts)
    )
    at = batches.at
    start = np.maximum(last_before(begins.at, at), last_before(at, at))
    start = np.where(start < 0, at, start)
    end = np.minimum(next_after(merge(begins.at, stops.at), at), np.append(start[1:], NEVER))
    count = np.ones(len(at), np.int64)
    count[np.maximum(count_before(at, counts.at) - 1, 0)] = counts.value
    opens_pass = last_before(begins.at[begins.value > 0], at) > np.append(-1, at[:-1])
    # A batch that is fetched and then left by `break` has none of the work that others have.
    records = np.minimum(end, timeline.last) - at
    unused = (records == 1) & (np.append(1, records[:-1]) > 1)
    if unused.any():
        unused &= np.isin(end, stops.at)
    keep = ~unused & (count > 0) & (has_ended | (end < NEVER))
    end = np.where(end < NEVER, end, timeline.last - (records > 1))
    steps = StepBounds(start, end, count, batches.value, np.ones(len(at), bool), opens_pass)[keep]
    if by == BY_TRAINER:
        return steps, Reason(TRAINER, "The framework's training loop tells each step.")
    return steps, Reason(MARKS, "A step is a batch of `stepwatch.steps`.")


def follow_backward_passes(timeline: Timeline, events: Events, has_ended: bool) -> Found:
    """Finds a step for each batch that is learnt from, or else for each loss or optimizer round."""
    if not len(events.learning):
        return None
    batches, at = _used_batches(events), events.learning
    before = np.append(-1, at[:-1])
    fetched = any_between(merge(batches.at, events.exhaustions.at), before, at)
    begins, why = fetched | (before < 0), ""
    if not (begins.all() and len(batches) and batches.at[0] < at[-1]):
        starts_anyway, why = _starts_without_a_batch(events, batches)
        begins |= starts_anyway & ~_is_fed(events, batches, has_ended)
    first_work = at[begins]
    last_work = last_before(merge(at, events.updates.at), np.append(first_work[1:], NEVER))

    owner = count_before(first_work, batches.at)
    leads = first_of_each(owner) & (owner < len(first_work))
    start = _after_the_step_before(timeline, events, first_work, last_work)
    waits_from = _wait_starts(timeline, events, batches)[leads]
    start[owner[leads]] = np.maximum(waits_from, np.append(0, last_work)[owner[leads]])
    opens_pass = np.zeros(len(start), bool)
    opens_pass[owner[leads]] = first_of_each(batches.pass_number[leads])
    end = _ends(events, start, last_work, opens_pass)
    if not len(events.exhaustions) and opens_pass.sum() == len(batches):
        opens_pass[:] = False  # `next(iter(loader))` makes no epochs
    samples, has_batch = _sizes(batches.value, owner, opens_pass)
    if has_batch.any():
        why = "A step is a batch's backward pass."
    steps = StepBounds(start, end, np.ones(len(start), np.int64), samples, has_batch, opens_pass)
    return steps, Reason(INFERRED, why)


def follow_batches(timeline: Timeline, events: Events, has_ended: bool) -> Found:
    """Finds a step for each batch, in a job that shows no learning."""
    batches = events.batches
    if not len(batches):
        return None
    end = next_after(merge(events.fetches.at, events.openings.at), batches.at)
    opens, ones = first_of_each(batches.pass_number), np.ones(len(batches), np.int64)
    start, end = _wait_starts(timeline, events, batches), np.minimum(end, timeline.last)
    # Where a pass that was left early ends is unknown, so its last batch is left out.
    ran_out = np.isin(batches.pass_number, events.exhaustions.pass_number)
    keep = ~last_of_each(batches.pass_number) | ran_out
    return StepBounds(start, end, ones, batches.value, ones > 0, opens)[keep], NO_LEARNING


def follow_optimizer_phases(timeline: Timeline, events: Events, has_ended: bool) -> Found:
    """Finds a step for each `optimizer` phase that the user marks."""
    ends = updates.marked_by_hand(timeline)
    if not len(ends):
        return None
    first = max(1, 2 * ends[0] - ends[1] + 1) if len(ends) > 1 else 1
    steps = StepBounds.bare(np.append(first, ends)[:-1], ends)
    return steps, Reason(MARKS, "A step ends with each marked `optimizer` phase.")


def leading_calls(events: Events) -> ModelCalls:
    """Returns the calls from the first site that is used about as often as any."""
    calls = events.calls[~events.calls.is_loss & (events.calls.site > 0)]
    uses = np.bincount(calls.site)
    return calls[calls.site == calls.site[uses[calls.site] >= uses.max(initial=0) - 1][:1].sum()]


def follow_model_calls(timeline: Timeline, events: Events, has_ended: bool) -> Found:
    """Finds a step for each call of a model, in a job with no optimizer and no loader."""
    calls = leading_calls(events)
    if len(calls) < _FEWEST_CALLS or len(events.environment_steps):
        return None
    last_end = int(events.calls.end.max())
    return StepBounds.bare(calls.at, np.append(calls.at[1:], last_end)), ONLY_CALLS


RULES = (are_declared, follow_backward_passes, follow_batches, follow_optimizer_phases)


def with_passes_of_loops(timeline: Timeline, steps: StepBounds) -> StepBounds:
    """Returns the steps with the passes that the script's loops show, if no loader feeds them."""
    if not len(timeline.outer_loop_times) or steps.has_batch.any():
        return steps
    # Each is noted as its backward pass or compiled step begins, so that step is the next to end.
    rows = np.searchsorted(timeline.host_time[steps.end], timeline.outer_loop_times, "right")
    return steps.replace(opens_pass=np.isin(np.arange(len(steps)), rows))


def _used_batches(events: Events) -> LoaderEvents:
    """Returns the batches, without one that a `break` leaves unused at the end of a pass."""
    batches = events.batches
    last = np.flatnonzero(last_of_each(batches.pass_number))[::-1]
    last = last[np.unique(batches.pass_number[last], return_index=True)[1]]
    last = last[~among(batches.pass_number[last], events.exhaustions.pass_number)]
    at, used = batches.at[last], np.ones(len(batches), bool)
    used[last] = next_after(events.learning, at) < next_after(events.openings.at, at)
    return batches[used]


def _is_fed(events: Events, batches: LoaderEvents, has_ended: bool) -> Flags:
    """Returns whether a loader is open at each learning. A single kept batch doesn't count."""
    numbers, count = np.unique(batches.pass_number, return_counts=True)
    feeds = among(
        batches.pass_number, np.append(numbers[count > 1], events.exhaustions.pass_number)
    )
    feeds[-1:] |= feeds.any() and not has_ended  # a further pass may have only just begun
    at = events.learning
    return last_before(batches.at[feeds], at) > last_before(events.exhaustions.at, at)


def _starts_without_a_batch(events: Events, batches: LoaderEvents) -> tuple[Flags, str]:
    """Returns which learning events start a step where no fetch tells, and the reason.

    Each new loss does, unless several optimizers share a batch, as a GAN's do.
    """
    at, updated = events.learning, events.updates.at
    before = np.append(-1, at[:-1])
    opens_round = updates.opens_round(events.updates, batches.at)
    in_round = np.append(np.cumsum(opens_round), -1)[count_before(updated, at)]
    skipped = any_between(events.round_ends, before, at) & ~any_between(updated, before, at)
    # Gradients after the last update belong to a round that never ended.
    new_round = (first_of_each(in_round) & (in_round >= 0)) | skipped
    if not opens_round.all() or events.backwards.in_closure.any() or not len(events.backwards):
        return new_round, "A step is a round of the optimizers."
    new_loss = any_between(events.calls.at, before, at) | (len(events.calls) == 0)
    return new_round | new_loss | (len(updated) == 0), "A step is a backward pass."


def _after_the_step_before(
    timeline: Timeline, events: Events, first_work: Ints, last_work: Ints
) -> Ints:
    """Returns the start of each step as the end of the one before, or of validation after that."""
    between = timeline.stretches(timeline.tree.booked_to(phases.VALIDATION, phases.CHECKPOINT))[1]
    first_call = np.minimum(next_after(events.calls.at, last_work[:-1]), first_work[1:])
    start = np.maximum(last_work[:-1], last_before(between, first_call + 1))
    return np.append(first_start(timeline, events, 0, last_work), start)


def first_start(timeline: Timeline, events: Events, earliest: int, ends: Ints) -> int:
    """Returns where a training's first step starts: as many model calls back as its second has."""
    calls = events.calls.at[events.calls.at >= earliest]
    made = count_before(calls, ends[:2])
    if made[0] == 0:
        return max(earliest, 1, int(ends[0]) - 1)
    start = int(calls[max(0, made[0] - max(1, made[-1] - made[0]))])
    # A step that is one compiled function is compiled just before it first runs.
    compiles = zip(*timeline.stretches(timeline.tree.inside(phases.COMPILE)), strict=True)
    in_call = timeline.tree.inside(phases.COMPUTE)
    for began, ended in reversed(list(compiles)):
        is_next = timeline.time[start] - timeline.time[ended] < ops.SAME_STEP_NS
        if 0 <= start - ended <= 2 and is_next and began >= earliest:
            start = int(began)
            if in_call[timeline.node[began - 1]] and not in_call[timeline.node[began - 2]]:
                break  # the call began here: earlier compiles made the model
    return start


def _wait_starts(timeline: Timeline, events: Events, batches: LoaderEvents) -> Ints:
    """Returns where the wait for each batch starts. For a pass's first, that is at its opening."""
    start = np.maximum(last_before(events.fetches.at, batches.at), 0)
    if not len(events.openings):
        return start
    numbers, first = np.unique(batches.pass_number, return_index=True)
    _, known, opening = np.intersect1d(numbers, events.openings.pass_number, return_indices=True)
    first, opened = first[known], events.openings.at[opening]
    idle = timeline.time_in(~timeline.tree.inside(phases.DATA), opened, start[first])
    skips = timeline.time_in(timeline.tree.holding(SKIPPED_DATA), opened, start[first]) > 0
    start[first] = np.where((idle < ops.SAME_STEP_NS) & ~skips, opened, start[first])
    return start


def _ends(events: Events, start: Ints, last_work: Ints, opens_pass: Flags) -> Ints:
    """Returns each step's end: the next fetch of its pass, even one that finds it exhausted."""
    following = np.append(start[1:], NEVER)
    ran_out = next_after(events.exhaustions.at, last_work)
    goes_on = np.append(~opens_pass[1:], False)
    last_fetch = np.maximum(last_before(events.fetches.at, ran_out), last_work)
    return np.where(ran_out < following, last_fetch, np.where(goes_on, following, last_work))


def _sizes(sizes: Ints, owner: Ints, opens_pass: Flags) -> tuple[Ints, Flags]:
    """Returns each step's samples, and whether it has a batch. `owner` is each batch's step."""
    steps = len(opens_pass)
    sizes, owner = sizes[owner < steps], owner[owner < steps]
    count = np.bincount(owner, minlength=steps)
    if (count == 1).all():
        return np.maximum(sizes, UNKNOWN), count > 0
    if not count.all() and len(sizes) >= steps:  # fetched ahead, and used in the order they came
        return sizes[:steps], np.ones(steps, bool)
    # Before its first step, a loop that fetches ahead takes more batches than it uses.
    last = np.flatnonzero(last_of_each(owner)).repeat(count[count > 0])
    usual = np.median(count[~opens_pass]) if not opens_pass.all() else NEVER
    used = ~opens_pass[owner] | (last - np.arange(len(owner)) < usual) | (usual != 1)
    total = np.bincount(owner[used], sizes[used], steps).astype(np.int64)
    unknown = (count == 0) | (np.bincount(owner, sizes < 0, steps) > 0)
    return np.where(unknown, UNKNOWN, total), count > 0
