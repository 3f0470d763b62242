"""Batches that the training loop fetches and drops, as it does to resume in mid-epoch."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

import numpy as np

from stepwatch._analysis.events.phase_tree import SKIPPED_DATA
from stepwatch._analysis.events.positions import (
    NEVER,
    among,
    any_between,
    count_before,
    distinct,
    last_before,
    last_of_each,
    merge,
    next_after,
)
from stepwatch._analysis.events.tables import Events
from stepwatch._analysis.events.timeline import Timeline
from stepwatch._analysis.loop import stretches
from stepwatch._runfile.columns import Flags, Ints


@dataclass(frozen=True)
class Skipped:
    """A thread's total so far."""

    batches: int = 0
    occasions: int = 0  # unbroken runs of them
    until: int = 0  # the time of the last


def book(
    timeline: Timeline, events: Events, before: Skipped, source_skips: bool
) -> tuple[Events, Skipped]:
    """Books the wait for dropped batches. Returns the events without them, and the new total.

    `source_skips` says that the loop has a `continue` or the like before its model call.
    """
    batches, work = events.batches, merge(events.calls.at, events.learning)
    if not len(work) or any_between(work, batches.at[:-1], batches.at[1:]).all():
        return events, before
    is_dropped = np.zeros(len(batches), bool)
    for number in _passes_with_unused_batches(events, work):
        own = batches.pass_number == number
        is_dropped[own] = _dropped(events, work, number, source_skips)
    if not is_dropped.any():
        return events, before
    at = batches.at[is_dropped]
    fetched = np.maximum(last_before(events.fetches.at, at), 0)
    stretches.book_waits(timeline, fetched, SKIPPED_DATA)
    is_new = timeline.host_time[at] > before.until
    total = Skipped(
        batches=before.batches + int(is_new.sum()),
        occasions=before.occasions + len(distinct(next_after(work, at[is_new]))),
        until=max(before.until, int(timeline.host_time[at[-1]])),
    )
    fetches = events.fetches[~among(events.fetches.at, fetched)]
    return dataclasses.replace(events, batches=batches[~is_dropped], fetches=fetches), total


def _passes_with_unused_batches(events: Events, work: Ints) -> list[int]:
    """Returns the passes in which a batch follows another with no work between them."""
    batches = events.batches[np.argsort(events.batches.pass_number, kind="stable")]
    is_idle = ~last_of_each(batches.pass_number) & ~last_of_each(count_before(work, batches.at))
    numbers: list[int] = distinct(batches.pass_number[is_idle]).tolist()
    return numbers


def _dropped(events: Events, work: Ints, number: int, source_skips: bool) -> Flags:
    """Returns which batches of a pass are dropped. Those fetched ahead or gathered are not."""
    batches = events.batches[events.batches.pass_number == number]
    next_work = next_after(work, batches.at)
    ran_out = events.exhaustions.at[events.exhaustions.pass_number == number]
    other_fetch = next_after(merge(events.fetches.at, events.openings.at), ran_out)
    if any_between(events.learning, ran_out, other_fetch).any():  # it had some in store
        return np.zeros(len(batches), bool)
    is_dropped = source_skips & _takes_one_batch(events, next_work, batches.value)
    # A long first run of fetches, and then one at a time, is a resume or a queue that fills.
    run_lengths = np.unique(next_work, return_counts=True)[1]
    if len(run_lengths) > 1 and np.median(run_lengths[1:]) == 1 and (len(ran_out) or source_skips):
        is_dropped |= next_work == next_work[0]
    return is_dropped & ~last_of_each(next_work) & (next_work < NEVER)


def _takes_one_batch(events: Events, calls_at: Ints, sizes: Ints) -> Flags:
    """Returns whether a model call at each position has no more samples than a batch of a size."""
    samples = np.append(events.calls.samples, -1)[count_before(events.calls.at, calls_at)]
    return (samples > 0) & (samples <= sizes)
