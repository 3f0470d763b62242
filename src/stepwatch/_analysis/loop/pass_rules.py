"""What a pass over a loader is for.

Each rule takes the facts of a pass, and returns a label or None. The first label counts.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from stepwatch._analysis.events.positions import (
    NEVER,
    among,
    count_before,
    distinct,
    last_before,
    last_of_each,
    merge,
    next_after,
    numbered,
)
from stepwatch._analysis.events.tables import Events
from stepwatch._analysis.loop.rules import Label, Purpose, first_label
from stepwatch._runfile.columns import Flags, Ints


@dataclass(frozen=True)
class LoaderPass:
    batches: int
    learnt_from: int  # batches that a backward pass follows while they are in use
    worked_on: int  # batches that a model call or a backward pass follows
    is_summed: bool  # the losses of its batches go into common backward passes
    encloses_training: bool  # most of its batches are followed by other passes, then by learning
    is_secondary: bool  # another loader feeds the same steps, and many more
    has_just_begun: bool
    may_hide_its_model: bool  # it ran out during training, in a job with no model calls to see


def is_only_looked_at(one: LoaderPass) -> Label | None:
    if one.is_secondary and one.learnt_from > one.batches / 2:
        return Label(Purpose.UNUSED, "Another loader feeds the steps.")
    return None


def is_learnt_from(one: LoaderPass) -> Label | None:
    if one.learnt_from > one.batches / 2 or one.is_summed or one.encloses_training:
        return Label(Purpose.TRAINING, "Backward passes follow its batches.")
    return None


def has_yet_to_be_learnt_from(one: LoaderPass) -> Label | None:
    return (
        Label(Purpose.TRAINING, "The model has begun on its batch.") if one.has_just_begun else None
    )


def is_evaluated(one: LoaderPass) -> Label | None:
    if one.worked_on or one.may_hide_its_model:
        return Label(Purpose.VALIDATION, "No backward pass follows the batches of a loader.")
    return None


RULES = (is_only_looked_at, is_learnt_from, has_yet_to_be_learnt_from, is_evaluated)
_NO_WORK = Label(Purpose.UNUSED, "No model call follows its batches.")


def labels_of(events: Events, validation_calls: Ints, has_ended: bool) -> dict[int, Label]:
    """Returns the label of each pass that gave a batch, by the pass's number."""
    at, learning, calls = events.batches.at, events.learning, events.calls
    numbers, of_batch = numbered(events.batches.pass_number)
    count = np.bincount(of_batch)
    first_work = next_after(merge(calls.at, learning), at)
    # Batches may be fetched ahead, so one is in use until the first fetch after some work.
    let_go = np.minimum(
        next_after(events.openings.at, at), next_after(merge(at, events.exhaustions.at), first_work)
    )
    learnt = (next_after(learning, at) < let_go) & (
        (count[of_batch] > 1) | ~among(first_work, validation_calls)
    )
    learning_call = next_after(calls.at[calls.with_grad & calls.in_train_mode], at) == first_work
    learning_call &= first_work < NEVER
    ran_out = among(numbers, events.exhaustions[events.exhaustions.at > learning[0]].pass_number)

    def each(flags: Flags) -> Ints:
        return np.bincount(of_batch, flags, len(numbers)).astype(np.int64)

    facts = (
        count,
        each(learnt),
        each(first_work < let_go),
        _is_summed(events, of_batch, ran_out) & (each(learning_call) == count),
        _encloses_training(events, of_batch, count),
        _is_secondary(events, numbers, of_batch, learnt),
        (each(learning_call & (at > learning[-1])) == count) & ~ran_out & (not has_ended),
        ran_out & (len(calls) == 0),
    )
    passes = (LoaderPass(*one) for one in zip(*(fact.tolist() for fact in facts), strict=True))
    labels = (first_label(RULES, one) or _NO_WORK for one in passes)
    return dict(zip(numbers.tolist(), labels, strict=True))


def _is_summed(events: Events, of_batch: Ints, ran_out: Flags) -> Flags:
    """Returns whether each pass has batches on which a backward pass's last model call ran.

    One such batch is enough once the pass has run out, and it takes two before that.
    """
    at = events.batches.at
    call = last_before(events.calls.at[~events.calls.is_loss], events.learning)
    batch = count_before(at, call) - 1
    batch = batch[(batch >= 0) & (last_before(at, call) > last_before(events.exhaustions.at, call))]
    enough: Flags = np.bincount(of_batch[batch], minlength=len(ran_out)) > ~ran_out
    return enough


def _encloses_training(events: Events, of_batch: Ints, count: Ints) -> Flags:
    """Returns whether, in each pass, most batches are learnt from only after another whole pass.

    That is so when validation comes first in a step's body.
    """
    if not len(events.exhaustions):
        return np.zeros(len(count), bool)
    order = np.argsort(of_batch, kind="stable")
    at, has_next = events.batches.at[order], ~last_of_each(of_batch[order])
    start, end = at[has_next], at[1:][has_next[:-1]]
    learnt = next_after(events.learning, start)
    ran_out = last_before(events.exhaustions.at, learnt)
    nested = (learnt < end) & (ran_out > start) & (last_before(events.batches.at, learnt) < ran_out)
    encloses: Flags = np.bincount(of_batch[order][has_next], nested, len(count)) >= count / 2
    return encloses


def _is_secondary(events: Events, numbers: Ints, of_batch: Ints, learnt: Flags) -> Flags:
    """Returns whether each pass shares its steps with a loader that feeds over twice as many.

    The passes of a loader that feed one step each, such as peeks, count as a loader of their own.
    """
    if len(numbers) == 1:
        return np.zeros(1, bool)
    step = count_before(events.learning, events.batches.at)
    steps = len(events.learning) + 1
    fed_by_pass = np.bincount(distinct(of_batch * steps + step) // steps, minlength=len(numbers))
    loaders = dict(zip(events.openings.pass_number.tolist(), events.openings.value, strict=True))
    source = np.array([loaders.get(n, 0) for n in numbers.tolist()], int) * 2 + (fed_by_pass > 1)
    sources, source_of = numbered(source)
    feeder, step = np.divmod(distinct((source_of[of_batch] * steps + step)[learnt]), steps)
    fed = np.bincount(feeder, minlength=len(sources))
    busiest = np.zeros(steps, np.int64)
    np.maximum.at(busiest, step, fed[feeder])
    outdone = np.bincount(feeder, busiest[step] > 2 * fed[feeder], len(sources))
    secondary: Flags = (outdone > fed / 2)[source_of]
    return secondary
