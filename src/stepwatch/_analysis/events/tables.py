"""What happened on a thread, as one table for each kind of event. `at` is a position."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from stepwatch._analysis.events.positions import (
    NEVER,
    among,
    count_before,
    distinct,
    last_of_each,
    merge,
    next_after,
)
from stepwatch._analysis.events.timeline import Timeline
from stepwatch._runfile import ops, phases
from stepwatch._runfile.columns import Flags, Ints, Table
from stepwatch._runfile.format import AUTOMATIC
from stepwatch._runfile.notes import CallSite

UNKNOWN = ops.UNKNOWN_SIZE
BY_HAND, BY_TRAINER = ops.BY_HAND, ops.BY_TRAINER


@dataclass(frozen=True)
class LoaderEvents(Table):
    at: Ints
    pass_number: Ints  # a pass is one walk over a loader
    value: Ints  # of an opening, the loader's number; of a batch, its size


@dataclass(frozen=True)
class Declarations(Table):
    at: Ints
    by: Ints  # BY_HAND or BY_TRAINER
    value: Ints


@dataclass(frozen=True)
class ModelCalls(Table):
    at: Ints
    end: Ints
    model: Ints
    site: Ints
    with_grad: Flags
    in_train_mode: Flags
    is_loss: Flags  # the module is a loss function
    samples: Ints  # in its input
    tokens: Ints
    shape: Ints  # the input's first two lengths, as one number


@dataclass(frozen=True)
class BackwardPasses(Table):
    at: Ints  # its end
    accumulates: Flags  # unlike `autograd.grad`, it adds to the parameters' gradients
    in_closure: Flags  # an optimizer runs it


@dataclass(frozen=True)
class Updates(Table):
    at: Ints
    optimizer: Ints


@dataclass(frozen=True)
class Counts(Table):
    at: Ints
    count: Ints


@dataclass(frozen=True)
class Declared:
    """What a trainer or the user's marks say."""

    step_starts: Declarations  # value: 1 if it starts a pass
    step_batches: Declarations  # value: the batch's size
    step_counts: Declarations  # value: how many steps were fused into one call
    step_ends: Declarations
    epoch_starts: Declarations  # value: its number, from 0
    epoch_ends: Declarations
    dispatches: Ints  # the step's work has been handed to a device


@dataclass(frozen=True)
class Events:
    """Those of training: what happens in a rollout, a validation or a pause is left out."""

    declared: Declared
    openings: LoaderEvents
    fetches: LoaderEvents  # the wait for a batch begins
    batches: LoaderEvents
    exhaustions: LoaderEvents
    calls: ModelCalls
    backwards: BackwardPasses
    updates: Updates
    round_ends: Ints  # a gradient scaler is done, whether or not it let the update happen
    no_grad_starts: Ints
    no_grad_ends: Ints
    feeds: Counts  # batches that came from no loader
    tokens: Counts
    environment_steps: Counts

    @property
    def learning(self) -> Ints:
        """The events that show training. Some optimizers need no backward pass."""
        return self.backwards.at if len(self.backwards) else self.updates.at

    @property
    def loader_events(self) -> Ints:
        return merge(self.openings.at, self.fetches.at, self.batches.at, self.exhaustions.at)

    def of_passes(self, numbers: Ints) -> Events:
        """Returns the same events, with those of loaders for these passes alone."""
        tables = {n: one for n, one in vars(self).items() if isinstance(one, LoaderEvents)}
        numbers = distinct(numbers)
        kept = {name: one[among(one.pass_number, numbers)] for name, one in tables.items()}
        return dataclasses.replace(self, **kept)  # type: ignore[arg-type]


def events_of(timeline: Timeline, sites: Mapping[int, CallSite]) -> Events:
    records, tree = timeline.records, timeline.tree
    value = records.value

    def inside(*names: str) -> Flags | None:
        return nodes if (nodes := tree.inside(*names)).any() else None

    apart, validating = inside(*phases.NOT_TRAINING, phases.GENERATE), inside(phases.VALIDATION)

    def where(op: int, hidden: Flags | None = apart) -> Ints:
        at = timeline.positions_of(op)
        return at[~hidden[timeline.node[at]]] if len(at) and hidden is not None else at

    def subject(at: Ints) -> Ints:
        return records.subject[at].astype(np.int64)

    def of_loader(op: int) -> LoaderEvents:
        return LoaderEvents(at := where(op), subject(at), value[at])

    def declared(op: int, hidden: Flags | None) -> Declarations:
        return Declarations(at := where(op, hidden), subject(at), value[at])

    def counts(op: int, hidden: Flags | None) -> Counts:
        return Counts(at := where(op, hidden), value[at])

    calls, backwards, updates = where(ops.FORWARD), where(ops.BACKWARD), where(ops.UPDATE)
    call_ends = np.minimum(next_after(where(ops.FORWARD_END, None), calls), timeline.last)
    in_optimizer = tree.holding((phases.OPTIMIZER, AUTOMATIC))
    return Events(
        declared=Declared(
            step_starts=declared(ops.STEP, validating),
            step_batches=declared(ops.STEP_BATCH, apart),
            step_counts=declared(ops.STEP_COUNT, validating),
            step_ends=declared(ops.STEP_END, validating),
            epoch_starts=declared(ops.EPOCH, None),
            epoch_ends=declared(ops.EPOCH_END, None),
            dispatches=where(ops.DISPATCHED, None),
        ),
        openings=of_loader(ops.PASS),
        fetches=of_loader(ops.FETCH),
        batches=of_loader(ops.BATCH),
        exhaustions=of_loader(ops.EXHAUSTED),
        calls=_model_calls(calls, call_ends, subject(calls), value[calls], sites),
        backwards=BackwardPasses(
            backwards,
            value[backwards] != ops.RETURNS_GRADIENTS,
            in_optimizer[timeline.node[backwards]],
        ),
        updates=_updates(timeline, updates, backwards, calls),
        round_ends=where(ops.ROUND),
        no_grad_starts=where(ops.GRAD_OFF, None),
        no_grad_ends=where(ops.GRAD_ON, None),
        feeds=counts(ops.SAMPLES, apart),
        tokens=counts(ops.TOKENS, inside(phases.PAUSED)),
        environment_steps=counts(ops.ENVIRONMENT_STEP, inside(phases.VALIDATION, phases.PAUSED)),
    )


def _updates(timeline: Timeline, at: Ints, backwards: Ints, calls: Ints) -> Updates:
    """One that a hook makes within a backward pass counts from the end of that pass."""
    if not len(at):
        return Updates.empty()
    tree, optimizer = timeline.tree, timeline.records.value[at]
    in_backward = tree.holding((phases.BACKWARD, AUTOMATIC))[timeline.node[at]]
    was_timed = tree.holding((phases.OPTIMIZER, AUTOMATIC))[timeline.node[at - 1]]
    if in_backward.any():
        at = np.where(in_backward, next_after(backwards, at), at)
    # An optimizer that runs again with no new gradients, as ZeRO's does for each group of
    # parameters, is still making the same update. A trainer's own count stands.
    gradients = count_before(backwards, at, "right") + count_before(calls, at, "right")
    goes_on = was_timed & ~last_of_each(gradients) & ~last_of_each(optimizer) & (len(backwards) > 0)
    return Updates(at, optimizer)[(at < NEVER) & ~goes_on]


def _model_calls(
    at: Ints, ends: Ints, rows: Ints, packed: Ints, sites: Mapping[int, CallSite]
) -> ModelCalls:
    if not len(at):
        return ModelCalls.empty()
    site, columns = packed >> ops.SITE_SHIFT & ops.MOST_SITES, packed >> ops.COLUMNS_SHIFT
    samples, tokens = np.zeros(len(at), np.int64), np.zeros(len(at), np.int64)
    is_loss = np.zeros(len(at), bool)
    for number in sites.keys() & np.flatnonzero(np.bincount(site)).tolist():
        own, known = np.flatnonzero(site == number), sites[number]
        if known.batch_axis is not None:
            samples[own] = 1 if known.is_one_sample else (rows, columns)[known.batch_axis][own]
        if known.has_tokens:
            tokens[own] = rows[own] * columns[own]
        is_loss[own] = known.is_loss
    return ModelCalls(
        at=at,
        end=ends,
        model=packed >> ops.MODEL_SHIFT & ops.MOST_MODELS,
        site=site,
        with_grad=packed & ops.WITH_GRAD > 0,
        in_train_mode=packed & ops.TRAIN_MODE > 0,
        is_loss=is_loss,
        samples=np.where(samples > 0, samples, UNKNOWN),
        tokens=np.where(tokens > 0, tokens, UNKNOWN),
        shape=rows * (ops.MOST_COLUMNS + 1) + columns,
    )
