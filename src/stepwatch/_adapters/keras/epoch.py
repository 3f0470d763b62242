"""The steps of one epoch of `fit`. Each back end fetches its batches in a place of its own."""

from __future__ import annotations

import functools
import itertools
import time
import weakref
from typing import Any, NamedTuple

from stepwatch._adapters import spans, trainer
from stepwatch._adapters.stand_ins import Advised, original_of, stand_in, within
from stepwatch._devices import arrays, waiter
from stepwatch._passive import attribute
from stepwatch._recorder import identities, session
from stepwatch._recorder.batch_sizes import batch_size
from stepwatch._recorder.hot import CallFailed, Replayer, core
from stepwatch._runfile import notes, ops
from stepwatch._runfile.ops import UNKNOWN_SIZE

current: Epoch | None = None
latest: Tally | None = None
_unapplied: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
_last_read: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


class Tally(NamedTuple):
    """An epoch's steps, for a callback that tells their mean time at once."""

    steps: int
    began: int
    ended: int
    own_times: list[int]


class Epoch:
    """Stands in for the model's `train_function` while the epoch's steps last."""

    sees_data = True
    _span = spans.FUSED_STEP

    @classmethod
    def start(cls, model: Any) -> None:
        global current
        current = cls(model)
        core.memo_epoch += 1

    def __init__(self, model: Any) -> None:
        self.iterator: Any = None
        self.steps, self.began = 0, core.now()
        self._model, self._train = model, model.train_function
        self._per_call: int = model.steps_per_execution
        self._optimizer = getattr(model, "optimizer", None)
        self._accumulates = getattr(self._optimizer, "gradient_accumulation_steps", None) or 1
        self._computing, self._size = False, UNKNOWN_SIZE
        # Not kept on self: that cycle would hold the feed open until the next collection.
        vars(model)["train_function"] = stand_in(self._train, Replayer(core, self._step))

    def end(self) -> None:
        if original_of(vars(self._model).get("train_function")) is self._train:
            vars(self._model)["train_function"] = self._train
        trainer.steps_end()

    def _step(self, *args: Any) -> Advised:
        try:
            yield from self._run(*args)
        except CallFailed:
            self._computed()
            end_steps()

    def _run(self, *args: Any) -> Advised:
        raise NotImplementedError

    def _computed(self) -> None:
        if self._computing:
            self._computing = False
            self._span.leave()

    def _count(self, steps: int, samples: int) -> None:
        self.steps += steps
        trainer.step_has_batch(samples)
        if steps != 1:
            core.mark(ops.STEP_COUNT, ops.BY_TRAINER, steps)
        updates = steps
        if self._accumulates > 1:
            waiting = _unapplied.get(self._optimizer, 0) + steps
            updates, _unapplied[self._optimizer] = divmod(waiting, self._accumulates)
        for _ in range(updates):
            core.mark(ops.UPDATE, 0, identities.number_of(self._optimizer))

    @property
    def _is_plain(self) -> bool:
        """Whether each call is one step and one update, so that its records may be repeated."""
        return self._per_call == self._accumulates == 1

    def _count_batches(self, batches: list[Any]) -> None:
        sizes = [batch_size(batch) for batch in batches]
        self._size = UNKNOWN_SIZE if UNKNOWN_SIZE in sizes else sum(sizes)
        self._count(len(sizes), self._size)


class OnTorch(Epoch):
    """The batches come ready. PyTorch's own adapter splits the step."""

    _span = spans.TRAINERS_STEP

    def _run(self, batches: Any) -> Advised:
        self._count_batches(batches)
        if self._is_plain:
            core.repeat(begin=functools.partial(self._begin_alike, self._size), fail=end_steps)
        self._computing = self._span.enter()
        yield
        self._computed()

    def _begin_alike(self, size: int, batches: Any) -> bool:
        is_alike = len(batches) == 1 and batch_size(batches[0]) == size
        self.steps += is_alike
        return is_alike


class OnJax(Epoch):
    """The step fetches from an iterator, and returns before its work is done."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._next: Any = stand_in(next, Replayer(core, self._fetch))

    def end(self) -> None:
        self._next = next  # the cycle would hold the feed open until the next collection
        super().end()

    def _run(self, state: Any, iterator: Any) -> Advised:
        logs, _ = yield (state, map(self._next, itertools.repeat(iterator))), {}
        follow(logs)  # the state is donated to the next step; the logs are not
        self._computed()

    def _fetch(self, _: Any) -> Advised:
        self._computed()
        self._compute((yield from within(spans.DATA)))
        if self._is_plain and self._computing:
            core.repeat(end=functools.partial(self._end_unless_alike, self._size))

    def _compute(self, batch: Any) -> None:
        if self._per_call == 1:
            self._count_batches([batch])
        elif isinstance(batch, list):  # too few batches, or too unlike, to be stacked
            self._count_batches(batch)
        else:
            steps, size = _first_shape(batch)[:2]
            self._count(steps, steps * size)
        self._computing = self._span.enter()

    def _end_unless_alike(self, size: int, batch: Any) -> bool:
        if batch_size(batch) == size:
            self.steps, self._computing = self.steps + 1, True
            return False
        spans.DATA.leave()
        self._compute(batch)
        return True


class OnTensorFlow(Epoch):
    """One step fetches eagerly, and `see_batch` takes over. Several fetch inside their graph."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.sees_data = self._per_call == 1
        self.awaits_batch = False
        if not self.sees_data:
            _warn_once("with steps_per_execution above 1, TensorFlow's data wait is in compute")

    def _run(self, iterator: Any) -> Advised:
        if self.sees_data:
            self.awaits_batch, self._size = spans.DATA.enter(), UNKNOWN_SIZE
        else:
            self._computing = self._span.enter()
        try:
            self._turn_to(iterator)
            logs = yield
        finally:
            self._end_wait()
        self._conclude(logs)
        if self._is_plain and self._size != UNKNOWN_SIZE:
            begin = functools.partial(self._begin_alike, id(iterator))
            end = functools.partial(self._end_unless_alike, self._size)
            core.repeat(begin=begin, end=end, fail=self._fail)

    def _conclude(self, logs: Any) -> None:
        follow(logs)
        self._computed()
        if self.sees_data:
            self._count(1, self._size)
        else:
            self._count_fused()

    def _begin_alike(self, known: int, iterator: Any) -> bool:
        self.awaits_batch, self._size = id(iterator) == known, UNKNOWN_SIZE
        return self.awaits_batch

    def _end_unless_alike(self, size: int, logs: Any) -> bool:
        if self._size == size:
            follow(logs)
            self.steps, self._computing = self.steps + 1, False
            return False
        self._end_wait()
        self._conclude(logs)
        return True

    def _fail(self) -> None:
        self.awaits_batch = False
        self._computed()
        end_steps()

    def _turn_to(self, iterator: Any) -> None:
        """The last epoch's iterator may be slow to close. Held until now, it closes in a span."""
        if self.iterator is not None:
            began = time.perf_counter_ns()
            _last_read[self.iterator] = iterator
            core.cost_ns -= time.perf_counter_ns() - began  # that is the job's own work

    def got(self, batch: Any) -> None:
        self._end_wait()
        self._size = batch_size(batch)
        self._computing = self._span.enter()

    def _end_wait(self) -> None:
        if self.awaits_batch:
            self.awaits_batch = False
            spans.DATA.leave()

    def _count_fused(self) -> None:
        """Counts by Keras's own plan, since the graph's counters are tensors."""
        batches, steps = self.iterator._num_batches, self._per_call
        if not batches and not self.iterator.steps_per_epoch:
            _warn_once(
                "the data set's length is unknown, so the steps and updates are upper bounds: an "
                f"epoch's last call counts as {steps} steps"
            )
        left = batches - (self.iterator._steps_seen - steps) if batches else steps + 1
        feed, steps = self.iterator.data_adapter, min(steps, left)
        size, short = (attribute(feed, name) for name in ("_batch_size", "_partial_batch_size"))
        if size is None or short is None:  # only arrays have a known size
            self._count(steps, UNKNOWN_SIZE)
        else:
            self._count(steps, steps * size - (size - short if short and steps == left else 0))


def _warn_once(message: str) -> None:
    if session.current and session.current.first_time(message):
        session.note(notes.Warning(message=message))


def _first_shape(batch: Any) -> tuple[int, ...]:
    from stepwatch._adapters.jax import pytrees

    return tuple(pytrees.arrays_in(batch)[0].shape)


def follow(logs: Any) -> None:
    if not waiter.skips():
        arrays.follow(next(iter(logs.values()), None) if isinstance(logs, dict) else None)


def end_steps() -> None:
    global current, latest
    if current is not None:
        ending, current = current, None
        ending.end()
        core.memo_epoch += 1
        latest = Tally(ending.steps, ending.began, core.now(), core.own_times())


def time_next(iterator: Any) -> Advised:
    """The first of Keras's epoch iterators to move after an epoch begins is the training one."""
    if (epoch := current) is None:
        return
    if epoch.iterator is None:
        epoch.iterator = iterator
        trainer.loads_from(getattr(getattr(iterator, "data_adapter", None), "_dataloader", None))
    span = spans.DATA if epoch.sees_data else spans.FUSED_FETCH
    if epoch.iterator is iterator and span.ready():
        core.repeat(fail=end_steps)
        try:
            yield from within(span, (ops.STEP, ops.BY_TRAINER))
        except CallFailed:
            end_steps()


def see_batch(*_: Any, **__: Any) -> Advised:
    batch = yield
    if isinstance(current, OnTensorFlow) and current.awaits_batch:
        current.got(batch)
