"""Where epochs start and end."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from stepwatch._analysis.booking.indices import any_between, merge, next_after
from stepwatch._analysis.booking.steps import Steps
from stepwatch._analysis.booking.timeline import Timeline
from stepwatch._runfile import ops
from stepwatch._runfile.tracks import Ints


@dataclass(frozen=True)
class Epochs:
    number: Ints  # counted from 1
    start: Ints
    end: Ints

    def __len__(self) -> int:
        return len(self.start)


def declared_epochs(timeline: Timeline) -> Epochs | None:
    """Epochs marked by hand, or else by a trainer."""
    begins, stops = timeline.marks(ops.EPOCH), timeline.marks(ops.EPOCH_END)
    if not len(begins):
        return None
    who = begins.subject.min()
    begins, stops = begins.where(begins.subject == who), stops.where(stops.subject == who)
    end = np.minimum(next_after(merge(begins.index, stops.index), begins.index), timeline.last)
    keep = np.ones(len(begins), bool)
    if who == ops.BY_TRAINER:  # on a resume it may only finish off an epoch that has no step left
        keep = any_between(timeline.marks(ops.STEP_BATCH).index, begins.index, end)
        keep |= end == timeline.last
    return Epochs(begins.value[keep] + 1, begins.index[keep], end[keep])


def passes_as_epochs(steps: Steps, loop_end: int) -> Epochs:
    """Each lasts until the next one, so it holds the validation and checkpoint that follow it."""
    start = steps.start[steps.opens_pass]
    return Epochs(np.arange(1, len(start) + 1), start, np.append(start, loop_end)[1:])
