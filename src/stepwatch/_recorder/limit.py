"""`--max-steps`: ends the script when it is about to start one step too many.

Nothing here says what a step is. A count of records, which is never less than that of steps, says
when the limit may have been reached. The analysis of the records so far then says whether it has.
"""

from __future__ import annotations

import _thread
from collections import Counter, defaultdict, deque

from stepwatch._hints import TYPE_CHECKING
from stepwatch._recorder import faults, hot, names, session
from stepwatch._recorder.hot import core
from stepwatch._runfile import ops, phases
from stepwatch._runfile.notes import Stopped

if TYPE_CHECKING:
    from stepwatch._analysis.step_counter import StepCounter

_LEARNING = (ops.BACKWARD, ops.UPDATE)
_MAY_START_A_STEP = (ops.PASS, ops.FETCH, ops.FORWARD)
_IN_A_STEP = names.BACKWARD | names.OPTIMIZER  # a model is called there to recompute, or by L-BFGS
_INFERRED = -1  # ranks below `ops.BY_HAND`, as that does below `ops.BY_TRAINER`
_KEPT_TIMES = 4096


class StepLimit:
    """An observer of the records. It raises `SystemExit` before the first one of step `most + 1`.

    A thread that only fetches batches for another is never stopped.
    """

    def __init__(self, run: session.Session, most: int) -> None:
        from stepwatch._recorder.ending import Ending

        self._run, self._most, self._ending = run, most, Ending()
        self._counter: StepCounter | None = None
        self._counting = _thread.allocate_lock()
        self._pause = names.automatic(phases.PAUSED)
        self._counted = 0  # steps, when the analysis was last asked
        self._since = Counter[int]()  # by op, the records since then that may each be a step
        self._declarer: dict[int, int] = {}  # of each training thread's steps
        self._learnt_at = defaultdict[int, deque[int]](lambda: deque(maxlen=_KEPT_TIMES))
        self._is_reached = False

    def __call__(self, op: int, subject: int, value: int) -> None:
        if op == ops.MOVE or core.inside(names.VALIDATION):
            return
        track = core.track()
        declarer = self._declarer.get(track, _INFERRED)
        if op in (ops.STEP_BATCH, ops.STEP_COUNT) and subject >= declarer:
            self._declarer[track] = subject
            self._since[ops.STEP_BATCH] += 1 if op == ops.STEP_BATCH else value - 1
        elif op in _LEARNING:
            self._learnt_at[track].append(core.now())
            if declarer == _INFERRED:
                self._declarer[track] = _INFERRED
                self._since[op] += 1
        elif self._may_start_a_step(track, op, subject) and self._has_reached_the_limit(track):
            session.note(Stopped(max_steps=self._most))
            self._ending.end_the_script()

    def _may_start_a_step(self, track: int, op: int, subject: int) -> bool:
        declarer = self._declarer.get(track)
        if declarer == _INFERRED:
            return op in _MAY_START_A_STEP and not core.inside(_IN_A_STEP)
        return declarer is not None and op == ops.STEP and subject >= declarer

    def _has_reached_the_limit(self, track: int) -> bool:
        at_most = self._counted + max(self._since.values(), default=0)
        if self._since and at_most >= self._most and not self._is_reached:
            self._pause.enter()  # so that no step is charged with this
            try:
                with self._counting:
                    self._since.clear()
                    self._counted, is_between_steps = self._count(track) or (at_most, True)
                    self._is_reached |= self._counted >= self._most and is_between_steps
            finally:
                self._pause.leave()
        return self._is_reached

    def _count(self, track: int) -> tuple[int, bool] | None:
        """Returns the steps so far, and whether the thread's last is over. None without a file."""
        flusher = self._run.flusher
        with faults.guard("--max-steps may end the script early"):
            flusher.flush()
            if self._run.config["folder"] and not (flusher.writer.error or self._run.fault):
                from stepwatch._analysis.step_counter import StepCounter

                counter = self._counter = self._counter or StepCounter(flusher.writer.path)
                steps, is_declared = counter.count(), self._declarer[track] != _INFERRED
                learnt_at = list(self._learnt_at[track])
                return steps, is_declared or counter.is_between_steps(track, learnt_at)
        return None


def enforce() -> None:
    """Starts to watch the current run's steps, if it has a limit."""
    if (run := session.current) and (most := run.config.get("given", {}).get("max_steps")):
        hot.observe(StepLimit(run, most))
