"""`--max-steps`: ends the script when it is about to start one step too many."""

from __future__ import annotations

from stepwatch._recorder import hot, names, session
from stepwatch._recorder.hot import core
from stepwatch._runfile import ops
from stepwatch._runfile.notes import Stopped

_TRAINERS_STEP = ops.STEP, ops.BY_TRAINER
_IN_A_STEP = names.BACKWARD | names.OPTIMIZER  # a model is called there to recompute, or by L-BFGS


class _ThreadSteps:
    """Counts one thread's steps as they happen, by the rules that the analysis applies later."""

    def __init__(self) -> None:
        self.learns = False
        self._declared = {ops.BY_HAND: 0, ops.BY_TRAINER: 0}
        self._inferred = 0
        self._further_losses = 0  # steps too, if there is no loader and one optimizer at most
        self._fed = self._new_loss = False
        self._new_step = True
        self._optimizers: set[int] = set()
        self._round: set[int] = set()
        self._last_round: set[int] = set()

    @property
    def done(self) -> int:
        inferred = self._inferred + self._further_losses * (len(self._optimizers) < 2)
        return self._declared[ops.BY_TRAINER] or self._declared[ops.BY_HAND] or inferred

    def count(self, op: int, subject: int, value: int) -> bool:
        """Returns whether the record may start a step."""
        self.learns |= op in (ops.BACKWARD, ops.UPDATE) or (op, subject) == _TRAINERS_STEP
        if op in (ops.STEP_BATCH, ops.STEP_COUNT):
            self._declared[subject] += 1 if op == ops.STEP_BATCH else value - 1
        elif op == ops.STEP:
            return subject == ops.BY_TRAINER or not self._declared[ops.BY_TRAINER]
        elif not any(self._declared.values()):
            return self._infer(op, value)
        return False

    def _infer(self, op: int, value: int) -> bool:
        if op in (ops.PASS, ops.FETCH):
            return self.learns
        if op in (ops.BATCH, ops.EXHAUSTED):
            self._fed, self._new_step = op == ops.BATCH, True
        elif op == ops.FORWARD:
            is_first = not (self._fed or self._new_loss or core.inside(_IN_A_STEP))
            self._new_loss |= is_first
            starts_a_loss = is_first and self.learns and len(self._optimizers) < 2
            return starts_a_loss or (self._new_step and bool(self._last_round))
        elif op == ops.BACKWARD:
            self._inferred += self._new_step
            self._further_losses += self._new_loss and not (self._new_step or self._fed)
            self._new_step = self._new_loss = False
        elif op == ops.UPDATE and not self._fed:
            self._count_update(value)
        return False

    def _count_update(self, optimizer: int) -> None:
        """The first round is known to be over only when an optimizer runs again."""
        if len(self._optimizers) < 2:
            self._optimizers.add(optimizer)
        if optimizer in self._round:
            self._last_round, self._round = self._round, set()
            self._inferred += not self._new_step
            self._further_losses -= self._further_losses > 0 and not self._new_step
        self._round.add(optimizer)
        if self._round == self._last_round:
            self._round, self._new_step = set(), True


class StepLimit:
    """A thread that only fetches for another has no steps of its own, and is never stopped."""

    def __init__(self, most: int) -> None:
        from stepwatch._recorder.ending import Ending

        self._most, self._ending = most, Ending()
        self._threads: dict[int, _ThreadSteps] = {}

    def __call__(self, op: int, subject: int, value: int) -> None:
        if op == ops.MOVE or core.inside(names.VALIDATION):
            return
        track = core.track()
        own = self._threads.get(track) or self._threads.setdefault(track, _ThreadSteps())
        if not own.count(op, subject, value):
            return
        threads = list(self._threads.values())
        training = [one for one in threads if one.learns] or threads
        if own in training and sum(one.done for one in training) >= self._most:
            session.note(Stopped(max_steps=self._most))
            self._ending.end_the_script()


def enforce() -> None:
    if session.current and (most := session.current.config.get("given", {}).get("max_steps")):
        hot.observe(StepLimit(most))
