"""Counts loop steps, and now and then has the job's length read from the loops around one.

A loop step is a pass through the innermost training loop: a batch of `steps`, or else a backward
pass. This module loads before a script's first line, so the reading itself is imported later.
"""

from __future__ import annotations

import sys
from _thread import get_ident
from types import FrameType

from stepwatch._hints import TYPE_CHECKING
from stepwatch._recorder import faults, names, run_state, session
from stepwatch._recorder.hot import core
from stepwatch._runfile import ops
from stepwatch._runfile.notes import Bounds

if TYPE_CHECKING:
    from stepwatch._recorder.job_length import JobLength

_NEVER = float("inf")
_MOST_PLACES, _MOST_GRANTED = 1024, 1 << 20
_LOSES = "the job's length is not read from its loops"


class _Place:
    """Where backward is called from."""

    follows = False  # it comes after another backward pass in the same iteration
    seen_at = -1  # loop step


class LoopSteps:
    """Those of one run, on the first thread that trains."""

    def __init__(self) -> None:
        self.thread: int | None = None
        self.done = 0
        self.due: float = 1  # the next loop step at which the loops are looked at
        self.learns = False  # an optimizer or a backward pass has been seen
        self.leading_site = 0  # of the model call that gives the loop steps until then
        self.is_marked = False  # `steps` gives the loop steps
        self.places: dict[object, _Place] = {}
        self.opened_at: dict[tuple[int, int], int] = {}  # lines, by frame and code
        self._length: JobLength | None = None
        self._granted = 0
        self._epoch_due = _NEVER  # the next loop step that begins an epoch

    @property
    def is_in_a_loop(self) -> bool:
        return self._length is not None and self._length.is_in_a_loop

    def start_over(self) -> None:
        self.done, self.due, self._length, self.thread = 0, 1, None, None
        self._granted = core.countdown = 0
        core.memo_epoch += 1

    def catch_up(self) -> None:
        """Counts the loop steps that a `Memo` or a `Replayer` has let pass."""
        self.done += self._granted - core.countdown
        self._granted = core.countdown = 0

    def grant(self) -> None:
        due = min(self.due, self._epoch_due)
        self._granted = core.countdown = int(max(0, min(due - self.done - 1, _MOST_GRANTED)))

    def is_mine(self) -> bool:
        if self.thread is None and session.current is not None:
            self.thread = get_ident()
        return self.thread == get_ident()

    def count(self, frame: FrameType, *, merges: bool = False) -> None:
        self.catch_up()
        self.done += 1
        if self.done >= self.due:
            self._look(frame, merges)
        if self._length and not core.seen & names.DATA:  # a loader's passes are the epochs
            if self._length.next_epoch(self.done) == self.done:
                core.put(core.now(), ops.OUTER_LOOP, core.track(), 0)
            self._epoch_due = self._length.next_epoch(self.done + 1) or _NEVER

    def _look(self, frame: FrameType, merges: bool) -> None:
        self.due = _NEVER  # and stays so after a fault
        _note_startup(frame)
        if core.inside(names.TRAINERS_STEP):
            return
        try:
            if self._length is None:
                from stepwatch._recorder.job_length import JobLength

                self._length = JobLength(self.opened_at)
            self.due = self._length.look(frame, self.done, merges=merges)
        except Exception as error:
            session.note(Bounds(total=None, why="The job's loops can't be read."))
            faults.report(_LOSES, error)

    def look_at_next(self) -> None:
        self.catch_up()
        if self.due < _NEVER:
            self.due = 0

    def add_place(self, key: object, frame: FrameType) -> _Place:
        place = _Place()
        if self.due < _NEVER and len(self.places) < _MOST_PLACES:
            self.places[key] = place
            with faults.guard(_LOSES):
                place.follows = self._length is not None and self._length.follows(frame)
            if not place.follows:
                self.look_at_next()
        return place


def load_reader() -> None:
    """Call it before the loop: at the first loop step, the import would be booked to the model."""
    if not session.turned_off():
        with faults.guard(_LOSES):
            __import__("stepwatch._recorder", fromlist=["job_length", "startup_lines"])


def step_seen(frame: FrameType) -> bool:
    """Counts a loop step. `frame` is the one that takes the step, or any that it has called.

    Returns whether this was one. If so, further steps may use the core's countdown instead.
    """
    counted = run_state.part(LoopSteps)
    if counted.is_marked or not counted.is_mine():
        return False
    if core.countdown > 0:
        core.countdown -= 1
    else:
        counted.count(frame)
        counted.grant()
    return True


def call_seen(frame: FrameType, site: int) -> bool:
    """Counts a model call as a loop step in a job that only infers. Returns whether it was one."""
    counted = run_state.part(LoopSteps)
    if counted.learns or core.seen & names.TRAINER:
        return False
    counted.catch_up()
    # A call that is in no loop, as to check the shapes, leaves the lead to the next.
    if site > counted.leading_site and not (counted.is_marked or counted.is_in_a_loop):
        counted.start_over()
        counted.leading_site = site
    return site == counted.leading_site and step_seen(frame)


def learning_seen() -> None:
    """From now on a model call is no loop step, and those so far don't count."""
    counted = run_state.part(LoopSteps)
    if not counted.learns and counted.leading_site and not counted.is_marked:
        counted.start_over()
        session.note(Bounds(total=None, done=0, why=None, epoch=None, epochs=None))
    counted.learns = True


def batch_seen(frame: FrameType) -> None:
    """Counts a batch of `steps` as a loop step. From then on nothing else is one."""
    counted = run_state.part(LoopSteps)
    if counted.is_marked and counted.done + 1 < counted.due and counted.thread == get_ident():
        counted.done += 1
    elif counted.is_mine():
        if not counted.is_marked:
            counted.is_marked = True
            counted.look_at_next()
        counted.count(frame)


def backward_seen(frame: FrameType, key: object) -> bool | None:
    """Counts a backward pass as a loop step, unless the same iteration has had one.

    `key` tells apart the places that backward is called from. Returns whether further passes from
    there may use the core's countdown instead of coming here, or None if they are no counted.
    """
    learning_seen()
    counted = run_state.part(LoopSteps)
    if counted.is_marked or not counted.is_mine():
        return None
    counted.catch_up()
    place = counted.places.get(key) or counted.add_place(key, frame)
    if not place.follows or place.seen_at == counted.done:
        counted.count(frame, merges=True)
    place.seen_at = counted.done
    counted.grant()
    return not place.follows


def leave_to_trainer() -> None:
    """A trainer declares its own plan, which is not the job's if the script calls it in a loop."""
    if (counted := run_state.part(LoopSteps)).due == _NEVER:
        return
    counted.due = _NEVER
    with faults.guard(_LOSES):
        from stepwatch._recorder.loop_frames import LoopFrames

        is_repeated = LoopFrames(counted.opened_at).script_loops_around(sys._getframe())
        session.note(Bounds(is_last_stage=not is_repeated))
    _note_startup(sys._getframe())


def _note_startup(frame: FrameType) -> None:
    with faults.guard("start-up is not split"):
        from stepwatch._recorder import startup_lines

        startup_lines.note_lines(frame)


def run_opened_at(frame: FrameType | None) -> None:
    """The loops around this frame make other runs, and are no part of this one."""
    counted = run_state.part(LoopSteps)
    counted.opened_at.clear()
    while frame is not None:
        counted.opened_at[id(frame), id(frame.f_code)] = frame.f_lineno
        frame = frame.f_back
