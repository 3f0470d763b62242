"""One walk over a wrapped loader: the marks, the limit and the restarts."""

from __future__ import annotations

import operator
import sys
import time
import weakref
from collections.abc import Callable
from typing import Any

from stepwatch._passive import length_of
from stepwatch._recorder import bounds, epoch_log, loaders, names, run_state, session, usage
from stepwatch._recorder.batch_sizes import batch_size
from stepwatch._recorder.hot import ON, Span, core
from stepwatch._recorder.marks import Validation
from stepwatch._runfile import ops, phases
from stepwatch._runfile.notes import Plan

_WAIT = Span(core, names.number(phases.DATA, names.BLOCK), names.BY_HAND | names.DATA, names.DATA)
_VALIDATION = Validation(names.BLOCK)
_MOST_SAMPLES = 1 << 48  # a record holds 64 bits, and sizes are summed
_SLOW_WAIT_NS = 200_000  # a faster source isn't worth two readings of the CPU clock


class _OpenValidations(dict[int, "weakref.ref[TimedPass]"]):
    """By track. One left by `break` stays open until it is freed or training goes on."""


class Feed:
    """A source, its options, and what outlasts one pass."""

    def __init__(self, source: Any, **options: Any) -> None:
        self._is_iterable = has_method(source, "__iter__")
        self.has_next = has_method(source, "next")
        self.is_iterator = has_method(source, "__next__") or (
            self.has_next and not self._is_iterable
        )
        if not (self.is_iterator or self._is_iterable or has_method(source, "__getitem__")):
            raise TypeError(
                f"steps() needs an iterable or an object with next(), not {type(source).__name__}"
            )
        bounds.load_reader()
        self.source, self.options = source, options
        self.limit: int | None = options["limit"]
        self.cycle: bool = options["cycle"]
        self.validates: bool = options["mode"] == "validation"
        self.batches = self.waited = 0
        self.given = 0  # towards the limit; an iterator goes on from where it was left
        self.spent = True
        size = options["size"]
        self.size_of: Callable[[Any], int] = (
            batch_size if size is None else _checked(size) if callable(size) else lambda _: size
        )

    def reset(self, *args: Any, **kwargs: Any) -> Any:
        self.batches = self.waited = self.given = 0
        self.spent = True
        if not has_method(self.source, "reset"):
            return None
        timed = core.state == ON and not self.validates and _WAIT.enter()
        try:
            return self.source.reset(*args, **kwargs)
        finally:
            if timed:
                _WAIT.leave()

    def open(self) -> Any:
        return iter(self.source) if self._is_iterable or not self.is_iterator else self.source


def has_method(source: object, name: str) -> bool:
    """Python looks a special method up on the class, whatever `__getattr__` answers."""
    if name.startswith("__"):
        return any(vars(kind).get(name) is not None for kind in type(source).__mro__)
    try:
        return callable(getattr(source, name))  # `steps` was asked to drive this source
    except Exception:  # `__getattr__` may refuse with any
        return False


def _checked(size_of: Callable[[Any], Any]) -> Callable[[Any], int]:
    def checked(batch: Any) -> int:
        try:
            return operator.index(size_of(batch))
        except Exception as error:
            session.warn_of_misuse(
                f"the size function of steps() gave no whole number ({type(error).__name__}): "
                "samples are not counted"
            )
            return ops.UNKNOWN_SIZE

    return checked


class TimedPass:
    """The iterator of `steps`. A step lasts from one fetch to the next."""

    _in_step = _validating = False
    _iterator: Any = None

    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        fresh = feed.spent or not feed.is_iterator
        if fresh:
            feed.given, feed.spent = 0, False
        self._tally: Feed | TimedPass = feed if feed.is_iterator else self
        self.given = 0
        opens_training = _WAIT.ready() and fresh and not feed.validates
        uncounted = time.perf_counter_ns() - core.cost_ns  # after `ready`, which may open a run
        if opens_training:  # before the wait, of which our own work is no part
            self._announce()
        timed = self._start_step(fresh)
        if opens_training:
            epoch_log.pass_starts()
        core.cost_ns = time.perf_counter_ns() - uncounted
        try:
            self._use(feed.open())
        finally:
            if timed:
                _WAIT.leave()
        self._opened_at = core.now() if timed else 0

    def _announce(self) -> None:
        feed = self._feed
        loaders.number_of(feed.source, declared=True)
        length = None if feed.cycle else length_of(feed.source)
        # A limit on a source of unknown length may never be reached, but it is the plan.
        length = min((n for n in (length, feed.limit) if n is not None), default=None)
        plan = Plan(unit=feed.options["unit"], one_pass=True)
        if length is not None:
            plan.steps_per_epoch = length
        if session.current and session.current.first_time("resume"):
            session.note(Plan(first_step=feed.options["start"]))
        if session.current and session.current.first_time(repr(plan)):
            session.note(plan)

    def _use(self, iterator: Any) -> None:
        self._iterator = iterator
        is_standard = has_method(iterator, "__next__")
        self._next: Callable[[], Any] = iterator.__next__ if is_standard else iterator.next

    def _start_step(self, new_pass: bool = False, op: int = ops.STEP) -> bool:
        if self._feed.validates:
            if not self._validating and _WAIT.ready():
                self._validating = _VALIDATION.enter()
                run_state.part(_OpenValidations)[core.track()] = weakref.ref(self)
        elif still_open := run_state.part_if_made(_OpenValidations):
            left_open = still_open.pop(core.track(), None)
            if left_open and (validation := left_open()):
                validation.finish()
        timed = _WAIT.enter(op, ops.BY_HAND, new_pass)
        self._in_step |= timed
        return timed

    def __iter__(self) -> TimedPass:
        return self

    def __next__(self) -> Any:
        feed, tally = self._feed, self._tally
        if tally.given == feed.limit:
            feed.spent = True
            self.finish()
            raise StopIteration
        began, uncounted = core.now(), time.perf_counter_ns() - core.cost_ns
        # The first step has started already, with the making of the iterator.
        just_opened = self._opened_at and began - self._opened_at < ops.SAME_STEP_NS
        self._opened_at = 0
        timed = self._start_step(False, ops.MOVE if just_opened else ops.STEP)
        is_slow = timed and feed.waited > feed.batches * _SLOW_WAIT_NS
        cpu = time.thread_time_ns() if is_slow else 0
        core.cost_ns = time.perf_counter_ns() - uncounted
        try:
            try:
                batch = self._next()
            except StopIteration:
                if not feed.cycle:
                    raise
                batch = self._restart()
        except BaseException as error:
            if timed:
                _WAIT.leave()
            feed.spent |= isinstance(error, StopIteration)
            self.finish()
            raise
        uncounted = time.perf_counter_ns() - core.cost_ns
        if feed.batches:
            feed.waited += core.now() - began
        feed.batches += 1
        tally.given += 1
        if timed:
            if is_slow:
                usage.batch_made(began, time.thread_time_ns() - cpu)
            _WAIT.leave()
            size = feed.size_of(batch)
            size = size if 0 <= size < _MOST_SAMPLES else ops.UNKNOWN_SIZE
            core.mark(ops.STEP_BATCH, ops.BY_HAND, size)
            if not feed.validates:
                bounds.batch_seen(sys._getframe())
        core.cost_ns = time.perf_counter_ns() - uncounted
        return batch

    def _restart(self) -> Any:
        source = self._feed.source
        if has_method(source, "reset"):
            source.reset()
        self._use(self._feed.open())
        try:
            return self._next()
        except StopIteration:
            cause = (
                "it can be read only once; pass a list, a loader, or an iterator with reset()"
                if self._feed.batches
                else "it is empty"
            )
            raise ValueError(f"steps() can't cycle this {type(source).__name__}: {cause}") from None

    def finish(self) -> None:
        if self._in_step and core.state == ON:
            core.mark(ops.STEP_END, ops.BY_HAND)
        if self._validating:
            _VALIDATION.leave()
            run_state.part(_OpenValidations).pop(core.track(), None)
        self._in_step = self._validating = False

    def __del__(self) -> None:
        if self._in_step or self._validating:
            self.finish()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._iterator, name)
