"""How long a job is meant to be, and where in it the job is."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

from stepwatch._analysis.events.lookups import JobPlan
from stepwatch._analysis.loop.rules import INFERRED, MARKS, TRAINER, Reason
from stepwatch._analysis.table.epochs import Epochs, RecordedEpoch
from stepwatch._analysis.training import Training
from stepwatch._runfile.notes import Bounds, Stopped

JOB, TRAINING, EPOCH = "job", "training", "epoch"
_FEWEST_STEPS_FOR_A_RATIO = 4


@dataclass(frozen=True)
class Position:
    reason: Reason
    done: int  # steps of this process
    left: int | None = None
    scope: str = JOB  # what `left` is of
    is_exact: bool = True
    at_most: bool = False
    epoch: int | None = None
    epochs: int | None = None
    in_epoch: int | None = None
    epoch_length: int | None = None


def position_of(training: Training) -> Position:
    position, most = position_if_not_stopped(training), training.process.plan.max_steps
    if most and (position.left is None or most - position.done < position.left):
        left, reason = max(0, most - position.done), Reason(MARKS, "--max-steps ends it.")
        return dataclasses.replace(position, left=left, reason=reason, scope=JOB, is_exact=True)
    return position


def position_if_not_stopped(training: Training) -> Position:
    """What the user or a trainer says beats the script's loops, and they beat its marks."""
    plan, bounds = training.process.plan, training.process.file.note(Bounds)
    why = bounds.why or "Nothing says how long the job is."
    unknown = Position(Reason(None, why), int(training.table.steps.count.sum()))
    now = _within_the_epoch(training, plan, unknown)
    planned, read = _by_plan(training, plan, bounds, now), _by_bounds(training, bounds, now)
    # Marks know nothing of a loop around them, or of a `break`.
    if planned and read and not plan.is_given and planned.reason.source == MARKS:
        knows_more = read.at_most or (read.left, read.scope) != (planned.left, planned.scope)
        planned = None if knows_more else planned
    position = planned or read or _by_one_pass(plan, now) or now
    if position.left is not None and position.left < 0:
        position = dataclasses.replace(
            position, left=None, reason=Reason(None, "It ran past its plan.")
        )
    return position


def _within_the_epoch(training: Training, plan: JobPlan, position: Position) -> Position:
    epochs = Epochs(training.table, [])[-2:]
    if not epochs:
        return dataclasses.replace(position, epochs=plan.epochs, epoch_length=plan.steps_per_epoch)
    if training.process.file.has(Stopped):  # it was cut short, and tells no length
        epochs = [*epochs[:-1], dataclasses.replace(epochs[-1], end=None)]
    now, length = epochs[-1], _epoch_length(training, plan, epochs)
    in_epoch = now.steps
    if length and len(epochs) == 1 and plan.first_step % length + now.steps <= length:
        in_epoch += plan.first_step % length
    if length and now.steps > length:  # it isn't as long as the last one
        length = None
    if length and now.end is not None:
        in_epoch = max(in_epoch, length)
    return dataclasses.replace(
        position, epoch=now.number, epochs=plan.epochs, in_epoch=in_epoch, epoch_length=length
    )


def _epoch_length(training: Training, plan: JobPlan, epochs: list[RecordedEpoch]) -> int | None:
    """What was seen beats what was promised, unless a resume cut it short."""
    is_resumed = plan.first_step > 0
    done = int(training.table.steps.count.sum())
    before = [done - sum(later.steps for later in epochs[n:]) for n in range(len(epochs))]
    whole = [
        e
        for e, n in zip(epochs, before, strict=True)
        if e.end is not None and (n or not is_resumed)
    ]
    loader = training.process.loader
    promised = plan.steps_per_epoch or (None if loader.declared else loader.length)
    return (whole[-1].steps if whole else promised) or None


def _by_plan(training: Training, plan: JobPlan, bounds: Bounds, now: Position) -> Position | None:
    if plan.steps is None and not plan.epochs:
        return None
    latest = training.table.trainings()[1:][-1:] if not plan.is_given else []
    done = int(training.table.steps.count[latest[0].start :].sum()) if latest else now.done
    lefts = [] if plan.steps is None else [plan.steps - plan.first_step - done]
    if plan.epochs and now.epoch and now.epoch_length and now.in_epoch is not None:
        lefts.append((plan.epochs - now.epoch + 1) * now.epoch_length - now.in_epoch)
    reason = Reason(MARKS, "It was given." if plan.is_given else "`stepwatch.epochs` gives it.")
    steps = training.process.thread.basis.get("steps")
    scope, at_most = TRAINING if latest else JOB, False
    if not plan.is_given and steps and steps.source == TRAINER:
        reason = Reason(TRAINER, "The framework's training loop tells its length.")
        scope, at_most = scope if bounds.is_last_stage else TRAINING, bounds.at_most
    if not lefts and now.done and not plan.is_given:
        return None
    return dataclasses.replace(
        now, left=min(lefts, default=None), reason=reason, scope=scope, at_most=at_most
    )


def _by_bounds(training: Training, bounds: Bounds, now: Position) -> Position | None:
    steps = training.table.steps
    ratio = _loop_steps_a_step(bounds.done, int(steps.count[steps.host_start <= bounds.at].sum()))
    if not (bounds.total and ratio):
        return None
    left = round(bounds.total / ratio) - now.done
    is_exact = bounds.exact and ratio == int(ratio)
    epoch, epochs = now.epoch or bounds.epoch, now.epochs or bounds.epochs
    if now.epoch and not now.epochs and bounds.epoch and bounds.epochs:
        # After a resume or a fold, the script may number its epochs otherwise than the run does.
        edges = training.table.epoch_edges
        started = edges.number[edges.opens & (edges.time <= bounds.at)]
        last = (int(started[-1]) if len(started) else 1) + bounds.epochs - bounds.epoch
        epochs = last if now.epoch <= last else None
    return dataclasses.replace(
        now,
        reason=Reason(INFERRED, bounds.why or ""),
        left=left if is_exact else max(0, left),
        scope=JOB if bounds.is_last_stage else TRAINING,
        is_exact=is_exact,
        at_most=bounds.at_most,
        epoch=epoch,
        epochs=epochs,
    )


def _loop_steps_a_step(counted: int, steps: int) -> float | None:
    """Returns how many of the recorder's loop steps make a step. The last one may be open."""
    if 0 <= counted - steps <= 1:
        return 1
    if steps < _FEWEST_STEPS_FOR_A_RATIO:
        return None
    wholes = range(max(1, counted // (steps + 1)), counted // steps + 2)
    fitting = [one for one in wholes if abs(counted - one * steps) <= one]
    return min(fitting, key=lambda one: abs(counted - one * steps), default=counted / steps)


def _by_one_pass(plan: JobPlan, now: Position) -> Position | None:
    """The loader is either the whole job, or what a resume has left of it, or just an epoch."""
    if not (plan.one_pass and now.epoch == 1 and (whole := plan.steps_per_epoch)):
        return None
    before = plan.first_step
    total = whole if before < whole and before + now.done <= whole else before + whole
    reason = Reason(MARKS, "Only the length of one pass over the loader is known.")
    return dataclasses.replace(now, left=total - before - now.done, reason=reason, scope=EPOCH)
