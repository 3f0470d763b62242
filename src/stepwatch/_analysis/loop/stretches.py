"""Books validation, rollouts, generation and unused batches, as the rules have labelled them."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

import numpy as np

from stepwatch._analysis.events.lookups import Name
from stepwatch._analysis.events.phase_tree import NO_PHASES, SKIPPED_DATA, Stack, automatic
from stepwatch._analysis.events.positions import (
    among,
    any_between,
    covered,
    first_of_each,
    last_before,
    last_of_each,
    merge,
    next_after,
)
from stepwatch._analysis.events.tables import Events, ModelCalls
from stepwatch._analysis.events.timeline import Timeline
from stepwatch._runfile import phases
from stepwatch._runfile.columns import Flags, Ints
from stepwatch._runfile.format import AUTOMATIC

_STAYS = (phases.CHECKPOINT, phases.PAUSED, phases.UNRECORDED, phases.VALIDATION)


def without_idle_gradients(events: Events) -> Events:
    """Returns the events without gradients that train nothing, as an attack's or a test's."""
    backwards, calls, updates = events.backwards, events.calls, events.updates.at
    if backwards.accumulates.any():
        backwards = backwards[backwards.accumulates]
    elif len(updates) and len(calls):
        site = np.append(-1, calls.site)[np.searchsorted(calls.at, backwards.at)]
        applied = next_after(updates, backwards.at) < next_after(calls.at, backwards.at)
        idle_sites = np.setdiff1d(site, site[applied]) if applied.any() else site[:0]
        backwards, tests = backwards[~np.isin(site, idle_sites)], np.isin(calls.site, idle_sites)
        calls = calls.replace(
            with_grad=calls.with_grad & ~tests, in_train_mode=calls.in_train_mode & ~tests
        )
    if len(updates) and len(ends := events.exhaustions.at):
        starts = last_before(events.openings.at, ends)
        trained = calls.model[calls.with_grad & calls.in_train_mode]
        evaluating = calls.at[~calls.in_train_mode & among(calls.model, trained)]
        idle = ~any_between(updates, starts, next_after(calls.at, ends))
        idle &= any_between(evaluating, starts, ends)
        learnt = backwards[~covered(backwards.at, starts[idle], ends[idle])]
        backwards = learnt if len(learnt) else backwards
    return dataclasses.replace(events, backwards=backwards, calls=calls)


def book_validation(
    timeline: Timeline, training: Events, validation: Events, validating: Flags, acting: Flags
) -> None:
    """Books from the first to the last sign of validation between two signs of training.

    `validating` and `acting` say which of the training's model calls have those labels.
    """
    if not (validating.any() or len(validation.loader_events)):
        return
    calls, learning = training.calls, training.learning
    fences = merge(learning, training.updates.at, training.fetches.at, calls.at[acting])
    let_go = last_before(merge(fences, validation.exhaustions.at), calls.at)
    on_its_batch = last_before(validation.batches.at, calls.at) > let_go
    own = calls[validating | (on_its_batch & ~(calls.with_grad & calls.in_train_mode))]
    # The episode's last action is followed by one more step of its environment.
    steps = training.environment_steps.at
    steps = steps[np.isin(last_before(merge(calls.at, fences), steps), own.at)]
    waits = merge(validation.loader_events, validation.openings.at + 1, validation.fetches.at + 1)
    starts, ends = _between_fences(merge(waits, steps), own, fences)
    # Before training, a pass through some other model is preparation.
    trained = calls.at[among(calls.model, calls.model[calls.with_grad]) & ~calls.is_loss]
    real = (ends > learning[0]) | any_between(
        merge(trained, calls.at[validating]), starts - 1, ends
    )
    starts, ends = starts[real], ends[real]
    timeline.relabel(
        *_with_no_grad_block(training, starts, ends, fences), _under(phases.VALIDATION)
    )


def book_generation(timeline: Timeline, training: Events, generating: Flags) -> None:
    """Books from the first to the last of the flagged calls between two signs of other work."""
    if generating.any():
        calls = training.calls
        fences = merge(training.learning, training.updates.at, calls.at[~generating])
        starts, ends = _between_fences(fences[:0], calls[generating], fences)
        starts, ends = _with_no_grad_block(training, starts, ends, fences)
        timeline.relabel(starts, ends, _under(phases.GENERATE))


def book_references(timeline: Timeline, calls: ModelCalls, *, in_rollout: bool) -> None:
    """Gives the calls of a reference model or a teacher a row, in the rollout or in forward."""

    def change(stack: Stack) -> Stack:
        if in_rollout and not any(text in _STAYS for text, _ in stack):
            return automatic(phases.ROLLOUT, phases.REFERENCE)
        return stack if (own := (phases.REFERENCE, "part")) in stack else (*stack, own)

    timeline.relabel(calls.at, calls.end, change)


def _with_no_grad_block(
    events: Events, starts: Ints, ends: Ints, fences: Ints
) -> tuple[Ints, Ints]:
    """Returns stretches widened to the `no_grad` block around each, unless a fence is between."""
    offs, ons = events.no_grad_starts, events.no_grad_ends
    off, on = last_before(offs, starts), next_after(ons, ends)
    starts = np.where(off > last_before(merge(ons, fences), starts), off, starts)
    return starts, np.where(on < next_after(merge(offs, fences), ends), on, ends)


def book_rollouts(timeline: Timeline, training: Events, acting: Flags) -> None:
    """Books from the first to the last action or environment step between signs of other work."""
    calls, tree = training.calls, timeline.tree
    stepping = tree.holding((phases.ENVIRONMENT, AUTOMATIC))
    if not (acting.any() or stepping.any()):
        return
    validations = timeline.stretches(tree.inside(phases.VALIDATION))[0]
    fences = merge(
        training.learning,
        training.updates.at,
        training.fetches.at,
        calls.at[~acting & calls.with_grad],
        validations,
    )
    starts, ends = timeline.stretches(stepping & ~tree.inside(phases.VALIDATION))
    is_a_step = np.isin(ends, training.environment_steps.at)
    signs = merge(starts[is_a_step], ends[is_a_step])
    timeline.relabel(*_between_fences(signs, calls[acting], fences), _under(phases.ROLLOUT))
    timeline.relabel(starts, ends, _under(phases.ROLLOUT))


def book_waits(timeline: Timeline, starts: Ints, name: Name) -> None:
    """Takes the waits that begin at `starts` out of `data`, and gives them one of `NO_PHASES`."""
    if not len(starts):
        return
    ends = next_after(timeline.stretches(timeline.tree.inside(phases.DATA))[1], starts)

    def change(stack: Stack) -> Stack:
        return tuple(name if one == (phases.DATA, AUTOMATIC) else one for one in stack)

    timeline.relabel(starts, np.minimum(ends, timeline.last), change)


def book_dispatch(timeline: Timeline, dispatched: Ints, batches: Ints, step_ends: Ints) -> None:
    """Books as `compute` what no phase claims between a batch and the logging of its loss."""
    if not len(dispatched):
        return
    batch = last_before(batches, dispatched)
    own = first_of_each(batch) & (batch > last_before(step_ends, dispatched))

    def change(stack: Stack) -> Stack:
        unclaimed = all(text == phases.VALIDATION for text, _ in stack)
        return (*stack, *automatic(phases.COMPUTE)) if unclaimed else stack

    timeline.relabel(batch[own], dispatched[own], change)


def book_outside_the_loop(timeline: Timeline, phase: str, starts: Ints, ends: Ints) -> None:
    """Books the time between each start and its end to startup or shutdown.

    The user's own phases stay, and so do validation, saving and the like. Moving the model to its
    device, though, is startup and not transfer.
    """
    # Resetting an environment is no rollout yet, and an automatic pause is stepwatch's own time.
    stays, absorbed = (
        {*phases.NOT_TRAINING, phases.GENERATE},
        automatic(phases.ROLLOUT, phases.PAUSED),
    )

    def change(stack: Stack) -> Stack:
        if any(name[0] in stays and name not in absorbed for name in stack):
            return stack
        by_hand = tuple(name for name in stack if name[1] != AUTOMATIC and name not in NO_PHASES)
        return (*(by_hand or automatic(phase)), *(name for name in stack if name == SKIPPED_DATA))

    timeline.relabel(starts, ends, change)


def _between_fences(signs: Ints, calls: ModelCalls, fences: Ints) -> tuple[Ints, Ints]:
    signs = merge(signs, calls.at, calls.end[~any_between(fences, calls.at, calls.end)])
    group = np.searchsorted(fences, signs)
    return signs[first_of_each(group)], signs[last_of_each(group)]


def _under(phase: str) -> Callable[[Stack], Stack]:
    def change(stack: Stack) -> Stack:
        stays = any(text in (*_STAYS, phase) for text, _ in stack)
        return stack if stays else (*automatic(phase), *stack)

    return change
