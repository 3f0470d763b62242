"""What a model call is for: learning, a rollout, generation or validation.

Calls are grouped by their site and modes. Each rule takes the facts of a group, and returns a label
or None. The first label counts.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from stepwatch._analysis.events.positions import (
    among,
    distinct,
    last_before,
    merge,
    next_after,
    numbered,
)
from stepwatch._analysis.events.tables import Events, ModelCalls
from stepwatch._analysis.loop import environment_lines
from stepwatch._analysis.loop.rules import Label, Purpose, first_label
from stepwatch._runfile.columns import Flags, Ints
from stepwatch._runfile.notes import CallSite

_ACTING_INPUT = 0.25  # a policy acts on a few states at a time, and learns from many
_FEWEST_ACTIONS = 8  # fewer calls before training may be a check of the model's shapes
_PART_OF_THE_STEP = Label(Purpose.TRAINING, "Nothing sets it apart from the step.")


@dataclass(frozen=True)
class CallGroup:
    key: int
    site: CallSite
    calls: int
    with_grad: bool
    in_train_mode: bool
    model_learns: bool  # its model is also called with gradients on
    model_learns_in_train_mode: bool
    bursts: int  # how many of the gaps between updates hold one of its calls
    in_most_updates: bool
    on_a_fetched_batch: bool  # it mostly comes between a batch and the learning from it
    leads_to_backward: bool  # at times, no other model is called before a backward pass
    leads_to_environment: bool  # an environment is mostly stepped before the next backward pass
    precedes_training: bool
    only_precedes_training: bool
    is_between_steps: bool  # one of its calls has learning both before and after it
    input_ratio: float | None  # its input's samples over those of the calls that learn
    job_has_loader: bool
    has_a_learners_input: bool  # of the same shape, in a job with no environment

    @property
    def acts(self) -> bool:
        return self.leads_to_environment or bool(environment_lines.lines_of(self.site))

    @property
    def place(self) -> str:
        return f" at {self.site.where}" if self.site.where else ""


def grouped(calls: ModelCalls) -> tuple[Ints, Ints]:
    """Returns the groups' keys, and the group of each call."""
    key = np.where(calls.site > 0, calls.site, -calls.model) * 4
    return numbered(key + 2 * calls.in_train_mode + calls.with_grad)


def call_groups(events: Events, sites: Mapping[int, CallSite], is_first: bool) -> list[CallGroup]:
    """Returns the facts of each group. `is_first` says that no learning came before the events."""
    calls, learning = events.calls, events.learning
    keys, group_of = grouped(calls)
    updates = _updates_of_the_busiest_optimizer(events)
    gap = np.searchsorted(updates, calls.at)
    fetched = merge(events.batches.at, events.declared.step_batches.at)
    on_a_batch = last_before(fetched, calls.at) > last_before(learning, calls.at)
    next_learning = next_after(learning, calls.at)
    to_backward = next_learning < next_after(calls.at[~calls.is_loss], calls.at)
    to_environment = next_after(events.environment_steps.at, calls.at) < next_learning
    is_between_steps = (calls.at < learning[-1]) & ((calls.at > learning[0]) | (not is_first))
    learnt_sizes = calls.samples[calls.with_grad & to_backward & (calls.samples > 0)]

    learnt_shapes = distinct(calls.shape[calls.with_grad & ~calls.is_loss & (calls.samples > 0)])

    def same_model(own: Flags, others: Flags) -> bool:
        return bool(among(calls.model[own], calls.model[others]).any())

    def describe(number: int) -> CallGroup:
        own = group_of == number
        group, bursts = calls[own], len(distinct(gap[own]))
        is_sized = len(learnt_sizes) and group.samples.min() > 0
        return CallGroup(
            key=int(keys[number]),
            site=sites.get(int(group.site[0]), CallSite()),
            calls=len(group),
            with_grad=bool(group.with_grad[0]),
            in_train_mode=bool(group.in_train_mode[0]),
            model_learns=same_model(own, calls.with_grad),
            model_learns_in_train_mode=same_model(own, calls.with_grad & calls.in_train_mode),
            bursts=bursts,
            in_most_updates=bursts > len(updates) / 2,
            on_a_fetched_batch=bool(on_a_batch[own].mean() > 0.5),
            leads_to_backward=bool(to_backward[own].any()),
            leads_to_environment=bool(to_environment[own].mean() > 0.5),
            precedes_training=is_first and bool(group.at[0] < learning[0]),
            only_precedes_training=is_first and bool(group.at[-1] < learning[0]),
            is_between_steps=bool(is_between_steps[own].any()),
            input_ratio=float(group.samples.max() / learnt_sizes.max()) if is_sized else None,
            job_has_loader=len(fetched) > 0,
            has_a_learners_input=not len(events.environment_steps)
            and bool(among(calls.shape[own], learnt_shapes).mean() > 0.5),
        )

    return [describe(number) for number in range(len(keys))]


def _updates_of_the_busiest_optimizer(events: Events) -> Ints:
    if not len(events.updates):
        return events.learning
    optimizers, uses = np.unique(events.updates.optimizer, return_counts=True)
    own = events.updates[events.updates.optimizer == optimizers[uses.argmax()]].at
    # Other trainings in turn have optimizers of their own.
    at = events.updates.at
    return merge(at[at < own[0]], own, at[at > own[-1]])


def acts_in_an_environment(group: CallGroup) -> Label | None:
    """Labels a call that an environment's step follows, as the records or the source show."""
    if group.leads_to_environment or (group.acts and group.site.is_learnt_from):
        return Label(Purpose.ROLLOUT, f"The model call{group.place} acts in an environment.")
    return None


def learns(group: CallGroup) -> Label | None:
    """Labels every call with gradients on: training, unless it only forgot to turn them off."""
    # A method such as `predict` calls the layers, which training never calls directly.
    is_occasional = not (group.in_most_updates or group.only_precedes_training)
    is_switched_off = (
        group.model_learns_in_train_mode or is_occasional
    ) and not group.in_train_mode
    is_idle = not (group.leads_to_backward or group.on_a_fetched_batch or group.site.is_learnt_from)
    if group.with_grad and is_switched_off and is_idle:
        why = f"The model call{group.place} runs in eval mode, and no backward pass follows it."
        return Label(Purpose.VALIDATION, why)
    return Label(Purpose.TRAINING, "Gradients are on.") if group.with_grad else None


def feeds_on_its_output(group: CallGroup) -> Label | None:
    """Labels a sampler, a solver or an unrolled forecast. Only text can be a rollout here."""
    site, call = group.site, f"The model call{group.place}"
    if not site.generates and (not site.feedback_lines or group.acts):
        return None
    is_for_each_batch = group.in_most_updates and (group.on_a_fetched_batch or site.generates)
    if site.has_tokens and (site.is_learnt_from or is_for_each_batch):
        return Label(Purpose.ROLLOUT, f"{call} generates what is learnt from.")
    if site.is_learnt_from or (group.in_most_updates and not site.has_tokens):
        return None
    if group.is_between_steps:
        return Label(Purpose.VALIDATION, f"{call} feeds on its output between steps, for no loss.")
    return Label(Purpose.GENERATION, f"{call} feeds on its output, outside the training.")


def acts_before_it_learns(group: CallGroup) -> Label | None:
    """Labels a policy whose way to the loss the source doesn't show."""
    recurs = group.bursts > 1 or group.calls >= _FEWEST_ACTIONS
    comes_first = (group.precedes_training and recurs) or group.in_most_updates
    if not comes_first or group.job_has_loader:
        return None
    if group.acts:
        why = f"The model call{group.place} acts in an environment before each learning."
        return Label(Purpose.ROLLOUT, why)
    # With no environment in sight, it is no rollout. Neither does anything show validation.
    has_small_input = group.input_ratio is not None and group.input_ratio <= _ACTING_INPUT
    may_act = has_small_input and (group.in_train_mode or group.site.is_learnt_from)
    return _PART_OF_THE_STEP if may_act else None


def is_a_reference(group: CallGroup) -> Label | None:
    """Labels a teacher or a reference model. A frozen encoder has another input than its head."""
    is_frozen = not (group.with_grad or group.model_learns or group.site.is_loss)
    if is_frozen and group.in_most_updates and group.has_a_learners_input:
        return Label(Purpose.REFERENCE, "It never learns, and sees what the learner sees.")
    return None


def runs_in_eval_mode(group: CallGroup) -> Label | None:
    """Labels the learning model in eval mode as validation, unless it runs so on each batch."""
    is_switched_off = group.model_learns_in_train_mode and not group.in_train_mode
    if is_switched_off and not (group.on_a_fetched_batch and group.in_most_updates):
        why = f"The model call{group.place} runs in eval mode with gradients off."
        return Label(Purpose.VALIDATION, why)
    return None


def runs_now_and_then(group: CallGroup) -> Label | None:
    """Labels an occasional call as validation. A teacher or a target network runs in each step."""
    if group.in_train_mode:
        may_act = group.precedes_training and group.input_ratio is None
        validates = group.model_learns and not may_act
    else:
        validates = group.model_learns or not group.only_precedes_training
    if validates and not group.in_most_updates:
        why = f"The model call{group.place} runs now and then, with gradients off."
        return Label(Purpose.VALIDATION, why)
    return None


RULES = (
    acts_in_an_environment,
    learns,
    feeds_on_its_output,
    is_a_reference,
    acts_before_it_learns,
    runs_in_eval_mode,
    runs_now_and_then,
)


def labels_of(groups: list[CallGroup]) -> list[Label]:
    """Returns each group's label."""
    labels = [first_label(RULES, group) or _PART_OF_THE_STEP for group in groups]
    acting = [
        g for g, label in zip(groups, labels, strict=True) if label.purpose is Purpose.ROLLOUT
    ]
    return [_beside_rollouts(g, acting) or label for g, label in zip(groups, labels, strict=True)]


def _beside_rollouts(group: CallGroup, acting: list[CallGroup]) -> Label | None:
    """Corrects two labels in a job with rollouts: test episodes, and a last value estimate."""
    if not acting:
        return None
    is_outdone = any(one.site.is_learnt_from or one.bursts > 4 * group.bursts for one in acting)
    if group.acts and group.site.feedback_lines and is_outdone and not group.site.is_learnt_from:
        return Label(Purpose.VALIDATION, f"The model call{group.place} plays episodes for no loss.")
    is_lone = group.calls <= 2 * group.bursts and not (group.with_grad or group.in_most_updates)
    if is_lone and not group.acts and any(one.bursts <= group.bursts + 1 for one in acting):
        return Label(Purpose.ROLLOUT, f"The model call{group.place} ends each rollout.")
    return None
