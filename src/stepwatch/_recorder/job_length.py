"""Notes how many loop steps the job will take, by the bounds of its loops. Looks get ever rarer."""

from __future__ import annotations

from dataclasses import asdict, replace
from types import FrameType

from stepwatch._recorder import session
from stepwatch._recorder.hot import core
from stepwatch._recorder.loop_frames import LoopFrames
from stepwatch._runfile.notes import Bounds
from stepwatch._source.bounds.totals import Stage, Total

_HALF_A_SECOND_NS = 500_000_000
_LOOK_EVERY = 64  # one in so many of the stage's loop steps so far: the error of a measured epoch
_MOST_UNSEEN_STEPS = 512
_MOST_UNNOTED_STEPS = 2048  # a live reader merges older steps, and can't place a note among them


class JobLength:
    def __init__(self, opened_at: dict[tuple[int, int], int]) -> None:
        self._frames = LoopFrames(opened_at)
        self._stage: Stage | None = None
        self._before_stage = 0  # loop steps
        self._noted = Total(None, "")
        self._noted_at = self._noted_done = self._looked_at = self._looked_done = 0

    def look(self, frame: FrameType, done: int, *, merges: bool) -> int:
        """Takes in loop step number `done`, and returns the one at which to look again."""
        nest, variables = self._frames.nest_at(frame, merges=merges)
        stage, now = self._stage, core.now()
        if stage is None or not (nest is stage.nest or nest.shared_loops(stage.nest)):
            stage = self._stage = Stage(nest, variables)
            self._before_stage = done - 1
        found = stage.observe(nest, variables, done - self._before_stage)
        found = replace(found, total=found.total and found.total + self._before_stage)
        if self._is_news(found, done, now):
            self._noted, self._noted_at, self._noted_done = found, now, done
            session.note(Bounds(at=now, done=done, **asdict(found)))
        soon = _HALF_A_SECOND_NS * (done - self._looked_done) // max(1, now - self._looked_at)
        self._looked_at, self._looked_done = now, done
        # A look costs as much as a short step, so those get one ten times a second at most.
        gap = max((done - self._before_stage) // _LOOK_EVERY, soon // 5)
        gap = min(gap, soon, _MOST_UNSEEN_STEPS)
        return min(done + gap, found.total or done + gap) + 1

    @property
    def is_in_a_loop(self) -> bool:
        return self._stage is not None and bool(self._stage.nest.loops)

    def next_epoch(self, done: int) -> int | None:
        """Returns the next loop step from `done` on that begins an epoch, if any is known to."""
        length = self._stage and self._stage.epoch_length()
        return done + (self._before_stage + 1 - done) % length if length else None

    def follows(self, frame: FrameType) -> bool:
        """Whether a backward pass from here is in an iteration that has had its loop step."""
        nest, _ = self._frames.nest_at(frame, merges=True)
        return self._stage is not None and nest.follows(self._stage.nest)

    def _is_news(self, found: Total, done: int, now: int) -> bool:
        noted = self._noted
        # Early on, the reader needs fresh counts to learn how many loop steps a step has.
        if done - self._noted_done > min(self._noted_done // 4, _MOST_UNNOTED_STEPS):
            return True
        is_void = noted.total is None or found.total is None or noted.total < done
        is_urgent = is_void and found.total != noted.total
        return is_urgent or (found != noted and now - self._noted_at >= _HALF_A_SECOND_NS)
