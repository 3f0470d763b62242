"""The table of a thread's training steps."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from stepwatch._analysis.booking.indices import NEVER, last_before, merge, next_after
from stepwatch._analysis.booking.timeline import Timeline
from stepwatch._runfile import ops, phases
from stepwatch._runfile.tracks import Flags, Ints


@dataclass(frozen=True)
class Steps:
    """One row a step, or a row for several that a framework fused into one call."""

    start: Ints  # positions in the timeline
    end: Ints
    size: Ints  # negative where unknown
    fused: Ints  # steps in the row
    opens_pass: Flags  # all false where passes can't be seen

    def __len__(self) -> int:
        return len(self.start)

    @classmethod
    def without_batches(cls, start: Ints, end: Ints) -> Steps:
        rows = len(start)
        return cls(
            start, end, np.full(rows, ops.UNKNOWN_SIZE), np.ones(rows, int), np.zeros(rows, bool)
        )


def declared_steps(timeline: Timeline, ended: bool) -> Steps | None:
    """The steps that a trainer declared, or else those marked by hand."""
    batches = timeline.marks(ops.STEP_BATCH, outside=phases.NOT_TRAINING)
    if not len(batches):
        return None
    who = batches.subject.max()

    def own(op: int) -> tuple[Ints, Ints]:
        marks = timeline.marks(op, outside=(phases.VALIDATION,))
        marks = marks.where(marks.subject == who)
        return marks.index, marks.value

    batches = batches.where(batches.subject == who)
    (begins, new_pass), (stops, _), (counted, counts) = map(
        own, (ops.STEP, ops.STEP_END, ops.STEP_COUNT)
    )
    start = np.maximum(
        last_before(begins, batches.index), last_before(batches.index, batches.index)
    )
    start = np.where(start < 0, batches.index, start)
    end = np.minimum(next_after(merge(begins, stops), batches.index), np.append(start[1:], NEVER))
    fused = np.ones(len(batches), np.int64)
    fused[np.maximum(np.searchsorted(batches.index, counted) - 1, 0)] = counts
    opens_pass = last_before(begins[new_pass > 0], batches.index) > np.append(
        -1, batches.index[:-1]
    )

    # A batch that is fetched and then left by `break` has none of the work that others have.
    records = np.minimum(end, timeline.last) - batches.index
    unused = (records == 1) & (np.append(1, records[:-1]) > 1) & np.isin(end, stops)
    keep = ~unused & (fused > 0) & (ended | (end < NEVER))
    end = np.where(end < NEVER, end, timeline.last - (records > 1))
    return Steps(start[keep], end[keep], batches.value[keep], fused[keep], opens_pass[keep])
