"""Applies the rules to a stretch of a thread's timeline, and books what they find."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from stepwatch._analysis.events.lookups import call_sites_of
from stepwatch._analysis.events.phase_tree import UNUSED_DATA
from stepwatch._analysis.events.positions import (
    distinct,
    first_of_each,
    last_before,
    merge,
    next_after,
)
from stepwatch._analysis.events.tables import (
    BY_TRAINER,
    UNKNOWN,
    Counts,
    Events,
    ModelCalls,
    events_of,
)
from stepwatch._analysis.events.timeline import Timeline
from stepwatch._analysis.loop import (
    call_rules,
    pass_rules,
    sizes,
    skipped,
    step_rules,
    stretches,
    updates,
)
from stepwatch._analysis.loop.line_roles import LineRoles
from stepwatch._analysis.loop.rules import INFERRED, MARKS, TRAINER, Label, Purpose, Reason
from stepwatch._analysis.loop.skipped import Skipped
from stepwatch._analysis.loop.step_rules import StepBounds
from stepwatch._runfile import ops, phases
from stepwatch._runfile.columns import Flags, Ints
from stepwatch._runfile.format import AUTOMATIC
from stepwatch._runfile.notes import CallSite, LoopSource, Settings, Stopped
from stepwatch._runfile.reader import ProcessFile


@dataclass(frozen=True)
class Known:
    """What earlier stretches of the thread have shown."""

    call_labels: Mapping[int, Label] = field(default_factory=dict)
    learners: Mapping[int, int] = field(default_factory=dict)  # when each first learnt
    basis: Mapping[str, Reason] = field(default_factory=dict)
    loaders: frozenset[int] = frozenset()  # the numbers of those that it trains on
    skipped: Skipped = field(default_factory=Skipped)
    in_loop: bool = False


class LoopFinder:
    """Finds the loop as it is made. Afterwards the timeline is booked, and `known` up to date."""

    def __init__(
        self, file: ProcessFile, timeline: Timeline, known: Known, has_ended: bool
    ) -> None:
        self._timeline, self._before, self._has_ended = timeline, known, has_ended
        self._sites = call_sites_of(file)
        self._source = file.note(LoopSource)
        self._only_infers = not (file.note(Settings).has_optimizer or known.learners)
        self._basis, self._labels = dict(known.basis), dict(known.call_labels)
        self._acting, self._skipped = ModelCalls.empty(), known.skipped

        self._book_dispatch()
        self.events = events = self._book_other_work()
        self.steps = self._find_steps()
        self._stopped_at = self._where_it_was_stopped() if file.has(Stopped) else timeline.last
        self.steps = self.steps.replace(end=np.minimum(self.steps.end, self._stopped_at))
        learners = updates.learners_of(events)
        earlier = {one for one, time in known.learners.items() if time < timeline.host_time[0]}
        self.opens_training = self._find_trainings(updates.takeovers(learners, earlier))
        firsts = learners[first_of_each(learners.optimizer)][::-1]  # so that the earliest counts
        began = zip(firsts.optimizer.tolist(), timeline.host_time[firsts.at].tolist(), strict=True)
        self._start_with_rollouts()
        self.tokens = self._count_inputs()
        self._marked = updates.marked_by_hand(timeline)
        self.updates = updates.positions(events, self._marked, self.steps.start, self._source)
        self.environment_steps: Counts = sizes.environment_steps(events, self._acting, self._sites)
        self.bounds = self._book_outside()
        self.line_roles = self._line_roles()
        self.known = Known(
            # What follows the training so far is validation as soon as more training follows it.
            call_labels={k: v for k, v in self._labels.items() if v.purpose != Purpose.GENERATION},
            learners={**dict(began), **known.learners},
            basis=self._basis,
            loaders=known.loaders | set(() if self.is_declared else events.openings.value.tolist()),
            skipped=self._skipped,
            in_loop=self.bounds is not None,
        )

    @property
    def is_declared(self) -> bool:
        return len(self.events.declared.step_batches) > 0

    @property
    def _generates(self) -> bool:
        """Whether its rollouts are a language model's."""
        sites = distinct(self._acting.site).tolist()
        return any(self._sites.get(number, CallSite()).has_tokens for number in sites)

    def _book_dispatch(self) -> None:
        timeline, kinds = self._timeline, (ops.DISPATCHED, ops.STEP_BATCH, ops.STEP_END)
        stretches.book_dispatch(timeline, *map(timeline.positions_of, kinds))

    def _book_other_work(self) -> Events:
        """Books all that is no part of a step, and returns the events of training alone."""
        timeline = self._timeline
        events = stretches.without_idle_gradients(events_of(timeline, self._sites))
        by_trainer = bool((events.declared.step_batches.by == BY_TRAINER).any())
        self._note_marked_phases()
        if not len(events.learning):
            return events
        purposes = self._label_calls(events, by_trainer)
        acting, validating = (
            purposes == one.value for one in (Purpose.ROLLOUT, Purpose.VALIDATION)
        )
        training, relabellings = events, timeline.relabellings
        if not by_trainer:
            labels = pass_rules.labels_of(events, events.calls.at[validating], self._has_ended)

            def passes(purpose: Purpose) -> Events:
                numbers = [number for number, label in labels.items() if label.purpose is purpose]
                return events.of_passes(np.array(numbers, np.int64))

            training = passes(Purpose.TRAINING)
            unused = passes(Purpose.UNUSED)
            stretches.book_waits(
                timeline, merge(unused.openings.at, unused.fetches.at), UNUSED_DATA
            )
            stretches.book_validation(
                timeline, training, passes(Purpose.VALIDATION), validating, acting
            )
            for label in labels.values():
                if label.purpose is Purpose.VALIDATION:
                    self._explain(phases.VALIDATION, label.why)
        is_validation = timeline.tree.inside(phases.VALIDATION)[timeline.node[events.calls.at]]
        self._acting = events.calls[acting & ~is_validation]
        stretches.book_rollouts(timeline, training, acting & ~is_validation)
        referring = events.calls[(purposes == Purpose.REFERENCE.value) & ~is_validation]
        stretches.book_references(timeline, referring, in_rollout=self._generates)
        generating = (purposes == Purpose.GENERATION.value) & ~is_validation
        stretches.book_generation(timeline, training, generating)
        if len(events.environment_steps):
            self._explain(phases.ROLLOUT, "An environment is stepped between the updates.")
        if timeline.relabellings > relabellings:
            events = stretches.without_idle_gradients(events_of(timeline, self._sites))
        events = events.of_passes(training.batches.pass_number)
        if not len(events.declared.step_batches):
            skips = bool(self._source.skips)
            events, self._skipped = skipped.book(timeline, events, self._skipped, skips)
        return events

    def _note_marked_phases(self) -> None:
        timeline = self._timeline
        marked = timeline.tree.inside(phases.VALIDATION, phases.ROLLOUT)
        for node in np.flatnonzero(np.bincount(timeline.node)).tolist() if marked.any() else ():
            for name, kind in timeline.tree.stacks[node][:1]:
                if name in (phases.VALIDATION, phases.ROLLOUT) and kind == AUTOMATIC:
                    self._basis[name] = Reason(TRAINER, f"The framework tells each {name}.")
                elif name in (phases.VALIDATION, phases.ROLLOUT):
                    self._basis[name] = Reason(MARKS, f"The script marks its {name}.")

    def _label_calls(self, events: Events, by_trainer: bool) -> Ints:
        """Returns the value of each model call's `Purpose`."""
        keys, group_of = call_rules.grouped(events.calls)
        if not self._labels.keys() >= set(keys.tolist()):
            groups = call_rules.call_groups(events, self._sites, not self._before.in_loop)
            for group, label in zip(groups, call_rules.labels_of(groups), strict=True):
                self._labels.setdefault(group.key, label)
        purposes = []
        for label in (self._labels[key] for key in keys.tolist()):
            if label.purpose is Purpose.ROLLOUT or (
                label.purpose is Purpose.VALIDATION and not by_trainer
            ):
                self._explain(label.purpose.name.lower(), label.why)
            purposes.append(label.purpose.value)
        return np.array(purposes, np.int64)[group_of]

    def _explain(self, what: str, why: str) -> None:
        self._basis.setdefault(what, Reason(INFERRED, why))

    def _find_steps(self) -> StepBounds:
        for rule in (*step_rules.RULES, *[step_rules.follow_model_calls] * self._only_infers):
            if found := rule(self._timeline, self.events, self._has_ended):
                steps, self._basis["steps"] = found
                return step_rules.with_passes_of_loops(self._timeline, steps)
        return StepBounds.empty()

    def _where_it_was_stopped(self) -> int:
        """Returns where `--max-steps` paused the thread after its last step, to count the steps."""
        timeline = self._timeline
        pauses = timeline.stretches(timeline.tree.holding((phases.PAUSED, AUTOMATIC)))[0][-1:]
        return int(pauses[pauses > self.steps.start.max(initial=0)].min(initial=timeline.last))

    def _find_trainings(self, takeovers: list[tuple[int, int]]) -> Flags:
        """Returns which steps are the first of a further training."""
        steps, opens = self.steps, np.zeros(len(self.steps), bool)
        start, end = steps.start.copy(), steps.end.copy()
        for old_update, new_update in takeovers:
            first, last = np.searchsorted(steps.start, (old_update, new_update)).tolist()
            # Steps whose gradients were never applied stay with their own pass.
            row = first + int(np.flatnonzero(steps.opens_pass[first:last]).max(initial=0))
            if 0 < row < len(steps):
                opens[row] = True
                if not steps.has_batch[row]:
                    start[row] = step_rules.first_start(
                        self._timeline, self.events, int(start[row]), end[row:]
                    )
        self.steps = steps.replace(start=start, end=end)
        return opens

    def _start_with_rollouts(self) -> None:
        """Moves each step's start back to that of the rollout before it."""
        steps, timeline = self.steps, self._timeline
        starts, ends = timeline.stretches(timeline.tree.booked_to(phases.ROLLOUT))
        if not len(starts):
            return
        # Resetting an environment is no rollout yet.
        signs = merge(self.events.environment_steps.at, self._acting.at)
        if len(signs):
            starts = starts[next_after(signs, starts - 1) <= ends]
        before = next_after(starts, np.append(0, steps.end)[:-1] - 1)
        self.steps = steps.replace(start=np.minimum(steps.start, before))

    def _count_inputs(self) -> Ints:
        """Fills in the samples that no loader counted, and returns each step's tokens."""
        steps, events, source = self.steps, self.events, self._basis.get("steps")
        inputs = sizes.input_calls(steps, events, events.calls, self._sites)
        if not len(inputs):  # a policy that acts with gradients on learns from what it acted on
            inputs = sizes.input_calls(steps, events, self._acting, self._sites)
        if source == step_rules.ONLY_CALLS:
            inputs = step_rules.leading_calls(events)
        counted, why = sizes.per_step(steps, inputs.at, inputs.samples), "the model's input"
        if len(events.feeds):
            counted, why = sizes.fed_to_sessions(steps, events), "what the session was fed"
        self.steps = steps.replace(samples=np.where(steps.has_batch, steps.samples, counted))
        if source and steps.has_batch.any():
            self._basis["samples"] = Reason(
                source.source, "Samples are counted from the size of each batch."
            )
        elif (counted != UNKNOWN).any():
            self._explain("samples", f"They are counted from {why}.")
        if len(events.tokens):
            return sizes.per_step(steps, events.tokens.at, events.tokens.count)
        return sizes.per_step(steps, inputs.at, inputs.tokens)

    def _book_outside(self) -> tuple[int, int] | None:
        """Books start-up and shutdown, and returns where the loop starts and ends."""
        timeline, steps, epochs = self._timeline, self.steps, self.events.declared.epoch_starts
        if not (len(steps) or len(epochs) or self._before.in_loop):
            return None
        closing = timeline.tree.booked_to(phases.VALIDATION, phases.CHECKPOINT)
        closings = merge(timeline.stretches(closing)[1], self.events.exhaustions.at)
        if len(steps):
            start, stops = int(steps.start[0]), self.events.declared.step_ends.at
            # A pass that is left open is closed whenever its iterator is collected.
            ends = merge(steps.end[-1:], closings, stops[stops <= steps.end[-1] + 2])
            ends = merge(ends, self.events.environment_steps.at, self._acting.end)
        else:
            start = int(epochs.at[0]) if len(epochs) else 0
            stop = next_after(self.events.declared.epoch_ends.at, epochs.at[-1:])
            ends = np.minimum(stop, timeline.last) if len(epochs) else np.append(0, closings)
        start = 0 if self._before.in_loop else start
        # Whatever a job that hasn't ended was doing last, it wasn't shutting down.
        end = int(ends[-1]) if self._has_ended or not len(steps) else timeline.last
        end = min(end, self._stopped_at)
        firsts = np.flatnonzero(self.opens_training)
        setups = np.maximum(steps.end[firsts - 1], last_before(closings, steps.start[firsts] + 1))
        starts, ends = np.append(0, setups), np.append(start, steps.start[firsts])
        stretches.book_outside_the_loop(timeline, phases.STARTUP, starts, ends)
        stretches.book_outside_the_loop(
            timeline, phases.SHUTDOWN, np.array([end]), np.array([timeline.last])
        )
        return start, end

    def _line_roles(self) -> LineRoles:
        timeline, source, steps = self._timeline, self._source, self._basis.get("steps")
        waits = bool(steps and timeline.is_in(timeline.tree.waiting()).any())
        if steps and waits and (self.is_declared or self.steps.has_batch.any() or not source.batch):
            self._basis[phases.DATA] = Reason(steps.source, "Data is the wait for each batch.")
        elif waits:
            self._basis[phases.DATA] = Reason(MARKS, "Data is the time in the `data` phase.")
        elif source.batch and len(self.steps):
            why = "No loader was seen, so it is the sampled time of the lines that make the batch."
            self._explain(phases.DATA, why)
        if source.evaluation:
            why = "Validation is the sampled time of the lines that run the model between steps."
            self._explain(phases.VALIDATION, why)
        return LineRoles.of_loop(
            source,
            [self._sites.get(n, CallSite()) for n in distinct(self._acting.site).tolist()],
            times_data=waits or self.is_declared,
            times_updates=bool(len(self.events.updates) or len(self._marked)),
        )
