"""How long a job is meant to be, and where in it the job is."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from stepwatch._analysis.live.history import History


@dataclass(frozen=True)
class Position:
    done_before: int  # steps, before a resume
    left: int | None
    epochs: int | None
    in_epoch: int | None
    epoch_length: int | None


def position_of(history: History, plan: dict[str, Any]) -> Position:
    before, epoch = int(plan.get("first_step", 0)), history.epochs.latest
    length, in_epoch = _epoch_length(history, plan), epoch.steps if epoch else None
    if epoch and length:
        if not history.epochs.closed and before % length + epoch.steps <= length:
            in_epoch = epoch.steps + before % length
        if epoch.steps > length:  # it isn't as long as the last one
            length = None
    epochs = plan.get("epochs")
    candidates = []
    if "steps" in plan:
        candidates.append(plan["steps"] - before - history.steps)
    if epochs and epoch and length and in_epoch is not None:
        rest = 0 if epoch.ended is not None else length - in_epoch
        candidates.append((epochs - epoch.number) * length + rest)
    if not (candidates or epochs) and plan.get("one_pass") and epoch and epoch.number == 1:
        whole = plan.get("steps_per_epoch", 0)
        # The loader is either the whole job, or what a resume has left of it.
        total = whole if before < whole and before + history.steps <= whole else before + whole
        candidates += [total - before - history.steps] * bool(whole)
    # A job that has run past its plan has shown the plan to be wrong.
    lefts = [left for left in candidates if left >= 0] if min(candidates, default=0) >= 0 else []
    if most := plan.get("max_steps"):
        lefts.append(max(0, most - history.steps))
    return Position(before, min(lefts, default=None), epochs, in_epoch, length)


def _epoch_length(history: History, plan: dict[str, Any]) -> int | None:
    """What was seen beats what was promised, unless a resume cut it short."""
    resumed = plan.get("first_step", 0) > 0
    whole = [epoch for epoch in history.epochs.closed if epoch.first_step or not resumed]
    return (whole[-1].steps if whole else plan.get("steps_per_epoch")) or None
