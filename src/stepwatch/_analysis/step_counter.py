"""Counts the steps of a process that is still running, exactly as its report would."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from stepwatch._analysis.process import ProcessReader
from stepwatch._analysis.training import training_threads
from stepwatch._runfile.notes import End

_COMPARED_STEPS = 8


class StepCounter:
    """Reads a process's file, and each time only what is new in it."""

    def __init__(self, path: str) -> None:
        self._reader = ProcessReader(path)
        # The question is what the report would say if the process ended here.
        self._reader.file.raw_notes[End.KIND] = [{}]
        self._starts: dict[int, list[int]] = {}

    def count(self) -> int:
        """Returns the steps of all threads that train."""
        with np.errstate(all="ignore"):
            process = self._reader.read()
        self._starts = {
            thread.track: thread.table.steps.host_start[-_COMPARED_STEPS:].tolist()
            for thread in (process.thread, *process.other_threads)
        }
        return sum(int(one.table.steps.count.sum()) for one in training_threads(process))

    def is_between_steps(self, track: int, learnt_at: Sequence[int]) -> bool:
        """Returns whether a thread's last counted step is over.

        It is once it has as many backward passes and updates as one of the steps before it.
        `learnt_at` has the times of the latest of those.
        """
        starts = self._starts.get(track, [])
        work = np.diff(np.searchsorted(learnt_at, starts, "right"), append=len(learnt_at))
        return len(work) < 2 or bool(work[-1] >= work[:-1].min())
