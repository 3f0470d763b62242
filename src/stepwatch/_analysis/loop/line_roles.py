"""The phase that a line of the loop stands for, where no record says so."""

from __future__ import annotations

import numpy as np

from stepwatch._analysis.events.lookups import Frame, SampledStack
from stepwatch._analysis.events.positions import covering, last_before, next_after
from stepwatch._analysis.events.tables import Events
from stepwatch._analysis.events.timeline import Timeline
from stepwatch._analysis.loop import environment_lines
from stepwatch._analysis.loop.step_rules import StepBounds
from stepwatch._runfile import phases
from stepwatch._runfile.columns import Ints
from stepwatch._runfile.notes import CallSite, Lines, LoopSource
from stepwatch._runfile.phases import Path

ROLES: tuple[Path, ...] = (
    (),
    (phases.DATA,),
    (phases.FORWARD,),
    (phases.OPTIMIZER,),
    (phases.ROLLOUT,),
    (phases.ROLLOUT, phases.ENVIRONMENT),
    (phases.VALIDATION,),
    (phases.ROLLOUT, phases.REWARD),
)
OTHER, DATA, LOSS, UPDATE, ROLLOUT, ENVIRONMENT, VALIDATION, REWARD = range(len(ROLES))


class LineRoles(LoopSource):
    """The lines of each role. A role whose time is measured in another way has none."""

    feedback: Lines = ()
    environment: Lines = ()
    scoring: Lines = ()  # where generated text is on its way to the loss

    @classmethod
    def of_loop(
        cls, source: LoopSource, acting: list[CallSite], *, times_data: bool, times_updates: bool
    ) -> LineRoles:
        """Returns the roles, given the sites of the calls that make rollouts."""
        environment = [line for site in acting for line in environment_lines.lines_of(site)]
        return cls(
            read=source.read,
            model=source.model,
            batch=() if times_data else source.batch,
            # Labels are a part of the batch, but the returns of an episode are one of the loss.
            loss=[*source.loss, *(source.targets if environment else ())],
            update=() if times_updates else source.update,
            evaluation=source.evaluation,
            updates_after_each_backward=source.updates_after_each_backward,
            feedback=[line for site in acting for line in site.feedback_lines],
            environment=environment,
            scoring=[*source.loss, *source.targets, *source.batch]
            if any(site.generates for site in acting)
            else (),
        )

    def likely(self, timeline: Timeline, events: Events, steps: StepBounds) -> Ints:
        """Returns the role that each position's neighbours suggest, should it be a gap."""
        likely = np.full(timeline.last, OTHER)
        calls = events.calls.at[events.calls.with_grad & ~events.calls.is_loss]
        backwards = events.backwards.at
        if self.batch:
            first_call = np.minimum(next_after(calls, steps.start - 1), steps.end)
            likely[covering(steps.start, first_call, timeline.last)] = DATA
        if self.loss:
            first_call = next_after(calls, last_before(backwards, backwards))
            likely[covering(np.minimum(first_call, backwards), backwards, timeline.last)] = LOSS
        if self.update:
            likely[backwards[backwards < timeline.last]] = UPDATE
        likely[timeline.is_in(timeline.tree.inside(phases.ROLLOUT))] = ROLLOUT
        return likely

    def of_sample(self, stack: SampledStack, likely: int) -> int:
        """Returns a sample's role, in a gap whose neighbours suggest the role `likely`."""
        frame = next((one for one in stack.frames if one.is_in(self.read)), None)
        if frame is None:
            return likely
        if any(one.is_in(self.environment) for one in stack.frames):
            return ENVIRONMENT
        # Tensor arithmetic there is the loss's. A function of the script's own is the reward.
        called = stack.frames[: stack.frames.index(frame)]
        if frame.is_in(self.scoring) and any(f.is_users and f.function[0] != "<" for f in called):
            return REWARD
        if likely == ROLLOUT:
            return likely
        return self._of_frame(frame, stack, likely)

    def _of_frame(self, frame: Frame, stack: SampledStack, likely: int) -> int:
        if any(one.is_in(self.feedback) for one in stack.frames):
            return ROLLOUT
        if any(one.is_in(self.evaluation) for one in stack.frames):
            return VALIDATION
        if frame.is_in(self.update):
            return UPDATE
        if frame.is_in(self.model):  # its arguments are made before the call, and its loss after
            return likely if likely in (DATA, LOSS) else OTHER
        return LOSS if frame.is_in(self.loss) else DATA if frame.is_in(self.batch) else OTHER
