"""The hot path in Python: the contract of the C extension, and its stand-in without a compiler."""

from __future__ import annotations

import functools
import gc
import itertools
import operator
import os
import sys
import time
from _thread import RLock, get_ident
from collections import defaultdict
from collections.abc import Callable, Iterator
from types import FrameType, GeneratorType, MethodType

from stepwatch._hints import TYPE_CHECKING, Any
from stepwatch._recorder.frames import hide_own_frames
from stepwatch._recorder.hot_types import (
    ARMED,
    MAX_FRAMES,
    OFF,
    ON,
    SAMPLING_INTERVAL_S,
    WAKES_NO_RUN,
    Advice,
    CallFailed,
    Describer,
    Description,
    Frame,
    Observer,
    Sample,
    Tensors,
    Wait,
    set_interval,
    usual_interval,
)
from stepwatch._runfile.format import (
    BACKDATED,
    MAX_DEPTH,
    MAX_NAMES,
    MAX_NODES,
    MAX_TRACKS,
    Row,
    pack_rows,
)

PRESSURE = 1 << 16
_LEAD_S = 0.006  # a little more than Python's usual switch interval

if TYPE_CHECKING:
    from typing import TypeVar

    Function = TypeVar("Function", bound=Callable[..., Any])


class _Track:
    def __init__(self, number: int) -> None:
        self.number = number
        self.stack = [(0, 0, 0, 0)]  # name, node, its own bit, the bits of all that is open
        self.too_deep = 0
        self.moved_at = 0
        self.is_helper: bool | None = None
        self.own: dict[int, int] = defaultdict(int)


class Core:
    """A buffer of records, the tree of phases, and each thread's place in that tree."""

    make_span: Callable[[str], Any]
    decorate: Callable[[Any, Any], Any]

    def __init__(self, capacity: int = 1 << 19) -> None:
        if capacity < 1:
            raise ValueError("capacity must be positive")
        self.state = OFF
        self.every_step = False  # no reading is spared for a short step's sake
        self.seen = 0  # the bits of every span entered so far
        self.spans: dict[str, Any] = {}
        self.clock: Callable[[], int] | None = None
        self.wake: Callable[[], object] | None = None  # called at a mark while ARMED
        self.on_pressure: Callable[[], object] | None = None
        self.observer: Observer | None = None  # called before each record of a thread
        self.on_edge: Callable[[int, bool], None] | None = None  # a name, and whether it is entered
        # Asked once on each thread. A helper records on the track that has a shared span open.
        self.is_helper: Callable[[], bool] | None = None
        self.shared_bits = 0
        self.on_fault: Callable[[Exception], object] | None = None  # told of a callback's error
        self.memo_epoch = 0  # adding to it makes each `Memo` and `Replayer` forget
        self.usual_interval_s = (
            0.005  # the switch interval before `sample_stacks` last shortened it
        )
        self._capacity = capacity
        self._tracks: dict[int, _Track] = {}
        self.reset()

    def reset(self) -> None:
        """Forgets records, open spans, and the tree."""
        self._nodes = [(0, 0)]
        self._children: dict[tuple[int, int], int] = {}
        self._lock = RLock()  # a new one: after a fork, its holder may be gone
        self._rows: list[Row] = []
        self._dropped = self._dropped_at = self.seen = 0
        self.countdown = 0  # see `Memo`
        self.cost_ns = 0  # spent in advices, describers and observers; in C, in probes too
        self._tracks = {thread: _Track(old.number) for thread, old in self._tracks.items()}

    def phase(self, name: str) -> Span:
        """A named span, as a `with` block or a decorator. Phases nest."""
        span: Span = self.spans.get(name) or self.make_span(name)
        return span

    def now(self) -> int:
        return self.clock() if self.clock else time.perf_counter_ns()

    def mark(self, op: int = 0, subject: int = 0, value: int = 0) -> bool:
        """A record that leaves the thread in its phase."""
        track = self._ready(0)
        if track is None:
            return False
        if self.observer:
            self.call_back(self.observer, op, subject, value)
        self._record(track, track.stack[-1][1], op, subject, value)
        return True

    def repeat(
        self,
        *,
        begin: Callable[..., bool] | None = None,
        end: Callable[[Any], bool | None] | None = None,
        fail: Callable[[], object] | None = None,
        counts_down: bool = False,
    ) -> None:
        """In a `Replayer`'s advice: like calls may get this call's records without the advice.

        `begin` is given such a call's arguments, and returns whether it is alike. `end` is given
        the result, and returns True if it has made the remaining records itself. If the call
        raises, its spans are left and `fail` is called. See `Memo` for `counts_down`.
        """

    def put(self, time: int, op: int, subject: int, value: int) -> None:
        """A back-dated record, from any thread."""
        if self.state == ON:
            self._append((time, value, subject & 0xFFFFFFFF, 0, BACKDATED, op))

    def take(self) -> tuple[int, int, int, int, bytes] | None:
        """Empties the buffer: now, complete until, records, records dropped, packed rows.

        None means that another take is under way.
        """
        with self._lock:
            now, count = self.now(), len(self._rows)
            rows = self._rows[:count]
            del self._rows[:count]
            dropped, self._dropped = self._dropped, 0
        return now, self._dropped_at if dropped else now, count, dropped, pack_rows(rows)

    def nodes(self) -> list[tuple[int, int]]:
        """Each node's parent and name. Node 0 is the root."""
        return list(self._nodes)

    def own_times(self) -> list[int]:
        """The calling thread's time in each node so far, without its children's."""
        track = self._own_track() or _Track(0)
        times = [track.own.get(node, 0) for node in range(len(self._nodes))]
        if node := track.stack[-1][1]:
            times[node] += self.now() - track.moved_at
        return times

    def track(self) -> int:
        track = self._own_track()
        return track.number if track else 0

    def threads(self) -> list[tuple[int, int]]:
        """For each track, its thread and the time of its last record."""
        return [(thread, track.moved_at) for thread, track in list(self._tracks.items())]

    def inside(self, bits: int) -> bool:
        """Whether the calling thread has a span with one of these bits open."""
        track = self._own_track()
        return bool(track and track.stack[-1][3] & bits)

    def call_back(self, callback: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Returns None if the callback fails and `on_fault` lets that pass."""
        began = time.perf_counter_ns()
        try:
            return callback(*args, **kwargs)
        except Exception as error:
            if self.on_fault is None:
                raise
            self.on_fault(error)
        finally:
            self.cost_ns += time.perf_counter_ns() - began
        return None

    def _own_track(self) -> _Track | None:
        track = self._tracks.get(get_ident())
        if track is None:
            with self._lock:
                if len(self._tracks) < MAX_TRACKS:
                    track = self._tracks[get_ident()] = _Track(len(self._tracks) + 1)
        if track is not None and track.is_helper is None:
            track.is_helper = bool(self.is_helper and self.is_helper())
        if track is not None and track.is_helper:
            owners = (t for t in list(self._tracks.values()) if t.stack[-1][3] & self.shared_bits)
            return max(owners, key=lambda owner: owner.moved_at, default=None)
        return track

    def _ready(self, blocked_by: int) -> _Track | None:
        if self.state == ARMED and self.wake and not blocked_by & WAKES_NO_RUN:
            self.call_back(self.wake)
        track = self._own_track() if self.state == ON else None
        return None if track is None or track.stack[-1][3] & blocked_by else track

    def _child_of(self, parent: int, name: int) -> int:
        if not name or self._nodes[parent][1] == name:
            return parent
        if child := self._children.get((parent, name)):
            return child
        with self._lock:
            # A full tree goes flat: there is always room for each name under the root.
            if parent and len(self._nodes) >= MAX_NODES - MAX_NAMES:
                return self._child_of(0, name)
            if (parent, name) not in self._children:
                self._nodes.append((parent, name))
                self._children[parent, name] = len(self._nodes) - 1
            return self._children[parent, name]

    def _push(self, track: _Track, name: int, bit: int) -> None:
        _, node, _, bits = track.stack[-1]
        track.stack.append((name, self._child_of(node, name), bit, bits | bit))

    def _record(self, track: _Track, left: int, op: int, subject: int, value: int) -> None:
        now = self.now()
        if left:
            track.own[left] += now - track.moved_at
        track.moved_at = now
        self._append((now, value, subject & 0xFFFFFFFF, track.stack[-1][1], track.number, op))

    def _append(self, row: Row) -> None:
        count = len(self._rows)
        if count >= self._capacity:
            with self._lock:
                if not self._dropped:
                    self._dropped_at = self.now()
                self._dropped += 1
            return
        self._rows.append(row)
        if count + 1 == PRESSURE and self.on_pressure:
            self.call_back(self.on_pressure)


class Span:
    """A phase by its name's number; 0 is no phase. It has no state, so threads may share it.

    While it is open it sets `bit`. It is not recorded inside a span that set one of `blocked_by`.
    """

    def __init__(self, core: Core, name: int, bit: int, blocked_by: int, /) -> None:
        if not 0 <= name < MAX_NAMES:
            raise ValueError(f"no such name: {name}")
        self._core, self.name, self._bit, self._blocked_by = core, name, bit, blocked_by

    def ready(self) -> bool:
        return self._core._ready(self._blocked_by) is not None

    def enter(self, op: int = 0, subject: int = 0, value: int = 0) -> bool:
        core = self._core
        track = core._ready(self._blocked_by)
        if track is None:
            return False
        if core.observer:
            core.call_back(core.observer, op, subject, value)
        core.seen |= self._bit
        left = track.stack[-1][1]
        if len(track.stack) > MAX_DEPTH:
            track.too_deep += 1
        else:
            core._push(track, self.name, self._bit)
        core._record(track, left, op, subject, value)
        if core.on_edge:
            core.call_back(core.on_edge, self.name, True)
        return True

    def leave(self, op: int = 0, subject: int = 0, value: int = 0) -> bool:
        """Closes the thread's innermost span of this name. False if none is open."""
        core = self._core
        track = core._own_track() if core.state == ON else None
        if track is None:
            return False
        if core.observer:
            core.call_back(core.observer, op, subject, value)
        stack = track.stack
        left = stack[-1][1]
        if track.too_deep:
            track.too_deep -= 1
        else:
            at = len(stack) - 1
            while at and stack[at][0] != self.name:
                at -= 1
            if not at:
                return False
            above = stack[at + 1 :]  # spans may overlap: these stay open, one level lower
            del stack[at:]
            for name, _, bit, _ in above:
                core._push(track, name, bit)
        core._record(track, left, op, subject, value)
        if core.on_edge:
            core.call_back(core.on_edge, self.name, False)
        return True

    def __enter__(self) -> None:
        self.enter()

    def __exit__(self, *exception: object) -> None:
        self.leave()

    def __call__(self, function: Function) -> Function:
        decorated: Function = self._core.decorate(self, function)
        return decorated


class Memo:
    """A `Describer` that asks `describe(frame, args, kwargs)` for a `Description`.

    In C, a `Repeat` answers the further calls from the same thread and the same places in `frames`
    frames; with `by_subject`, that have the same first argument; and with `tensors`, the same
    modes. The rows of its tensor argument are then the subject, and the columns join the value.
    One that counts down is used only while the core's `countdown` lasts. Here, each call asks.
    """

    def __init__(
        self,
        core: Core,
        describe: Callable[[FrameType, tuple[Any, ...], dict[str, Any]], Description],
        frames: int,
        by_subject: bool,
        tensors: Tensors | None = None,
        /,
    ) -> None:
        self._describe = describe

    def __call__(self, /, *args: Any, **kwargs: Any) -> tuple[int, int]:
        frame = sys._getframe(1)
        while frame.f_back and frame.f_code.co_filename == __file__:
            frame = frame.f_back
        return self._describe(frame, args, kwargs)[:2]


class OutlineCache:
    """A function whose answer C remembers by the outline of its arguments.

    That is their tuples, lists and dicts without the keys, and of each other part its type and the
    hash of `reader_of(type)(part)`. There is none of over 24 parts, or with a reader of None.
    Here, each call asks.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        reader_of: Callable[[type], Callable[[Any], object] | None],
        /,
    ) -> None:
        self._function = function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)


class FastPath:
    """One of a loader's advices, whose work C does for each instance whose `id` is in `known`.

    For FETCHING, `known` holds the iterator's pass, and `size_of` measures a batch if the pass has
    no sizes. For INDEXING it holds those sizes, and for MAKING anything. Here, each call asks.
    """

    def __init__(
        self,
        kind: int,
        advice: Advice,
        known: dict[int, Any],
        span: Span,
        size_of: Callable[[Any], int] | None = None,
        /,
    ) -> None:
        self._advice = advice

    def __call__(self, /, *args: Any, **kwargs: Any) -> object:
        return self._advice(*args, **kwargs)


class Replayer:
    """An advice whose records C repeats, for up to 255 calls after one that called `Core.repeat`.

    Those are the calls from the same thread, inside the same spans, and from the same places in
    `frames` frames; with `by_subject`, that have the same first argument. Here, each call asks.
    """

    def __init__(
        self, core: Core, advice: Advice, /, *, frames: int = 0, by_subject: bool = False
    ) -> None:
        self._advice = advice

    def __call__(self, /, *args: Any, **kwargs: Any) -> object:
        return self._advice(*args, **kwargs)


class _Advising:
    """One call's advice. If it fails, the spans that it had opened are closed."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._generator: Any = None
        track = core._tracks.get(get_ident())
        self._depth = len(track.stack) if track else 1

    def begin(self, advice: Advice, args: Any, kwargs: Any) -> Any:
        made: Any = self._guarded(lambda: advice(*args, **kwargs))
        self._generator = made if type(made) is GeneratorType else None
        asked = self.resume("send", None)
        return asked if asked and self._generator else (args, kwargs)

    def resume(self, how: str, message: Any) -> Any:
        generator, self._generator = self._generator, None

        def advance() -> Any:
            try:
                asked = getattr(generator, how)(message)
            except (StopIteration, CallFailed) as end:
                return getattr(end, "value", None)
            self._generator = generator
            return asked

        return self._guarded(advance) if generator else None

    def _guarded(self, work: Callable[[], Any]) -> Any:
        core = self._core
        if done := core.call_back(lambda: [work()]):
            return done[0]
        if core.state == ON and (track := core._own_track()) and len(track.stack) > self._depth:
            left, track.stack[self._depth :] = track.stack[-1][1], []
            core._record(track, left, 0, 0, 0)
        return None


class Probe:
    """A stand-in for a function or method, which runs it inside a span and under an advice.

    The first of the two ops that is not 0 carries what `describe` gives. A call that raises
    leaves no `leave` op. On its class, a `hidden` probe reads as the bare function. Every attribute
    that is not in `own` is the function's, even `__class__`.
    """

    __slots__ = ("__weakref__", "_advice", "_settings")

    def __init__(
        self,
        core: Core,
        function: Callable[..., Any],
        span: Span | None = None,
        enter: int = 0,
        leave: int = 0,
        describe: Describer | None = None,
        hidden: bool = False,
        own: dict[str, Any] | None = None,
    ) -> None:
        settings = function, own or {}, hidden, core, span, enter, leave, describe
        object.__setattr__(self, "_settings", settings)
        advise(self, None)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        function, _, _, core, span, enter, leave, describe = _slot(self, "_settings")
        timed, mark, advising = span and span.ready(), (0, 0), None
        if timed:
            mark = (describe and core.call_back(describe, *args, **kwargs)) or mark
            span.enter(enter, *(mark if enter else ()))
        try:
            advice, unadvised = _slot(self, "_advice")
            if unadvised:
                advise(self, advice, unadvised - 1)
            elif advice is not None:
                args, kwargs = (advising := _Advising(core)).begin(advice, args, kwargs)
            result = function(*args, **kwargs)
            other = advising and advising.resume("send", result)
        except BaseException as error:
            if advising:
                advising.resume("throw", CallFailed(error))
            if timed:
                span.leave()
            hide_own_frames(error)
            raise
        if timed:
            span.leave(leave, *(() if enter else mark))
        return result if other is None else other

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        function, _, hidden = _slot(self, "_settings")[:3]
        if instance is not None:
            return MethodType(self, instance)
        return function if hidden else self

    def __getattribute__(self, name: str) -> Any:
        function, own = _slot(self, "_settings")[:2]
        if name in own:
            return own[name]
        return _slot(self, name) if name in ("__get__", "__call__") else getattr(function, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(_slot(self, "_settings")[0], name, value)

    def __delattr__(self, name: str) -> None:
        delattr(_slot(self, "_settings")[0], name)

    def __repr__(self) -> str:
        return repr(_slot(self, "_settings")[0])


_slot = object.__getattribute__


def advise(probe: Probe, advice: Advice | None, unadvised: int = 0, /) -> None:
    """Gives a probe an advice, for its calls after the next `unadvised` ones.

    It is called with the call's arguments. If it is a generator, the function runs at its one
    `yield`, which may give other arguments as `(args, kwargs)`, and returns the result or raises
    `CallFailed`. Whatever the generator returns, other than None, replaces the result.
    """
    object.__setattr__(probe, "_advice", (advice, unadvised))


_collection_is_held: list[bool] = []
_call = operator.methodcaller("__call__")


def stacks_of(threads: list[int], /) -> list[list[Frame]]:
    """Innermost first; empty for a thread that has ended.

    Before Python 3.12, making a frame object can set off a collection, during which that frame
    may return: the object then points at freed memory. So collection is off meanwhile.
    """
    if sys.version_info < (3, 12) and gc.isenabled():
        _collection_is_held.append(True)
        gc.disable()
    try:
        walked = list(map(list, [_walk(thread) for thread in threads]))
    finally:
        _resume_collection()
    return [[(code, line or ~at, names) for code, line, at, names in one] for one in walked]


def _walk(thread: int) -> Iterator[Any]:
    """It runs no Python code, so the thread stays still, and no frame outlives its call.

    One that did would keep its variables alive, such as a loader's iterator after a `break`.
    """
    innermost = map(operator.methodcaller("get", thread), map(_call, [sys._current_frames]))
    links: Iterator[Any] = itertools.chain(innermost, itertools.repeat("f_back", MAX_FRAMES - 1))
    frames = itertools.takewhile(bool, itertools.accumulate(links, getattr))
    return map(operator.attrgetter("f_code", "f_lineno", "f_lasti", "f_globals"), frames)


def sample_stacks(
    core: Core, wait: Wait, rests: list[float], threads: list[int], /
) -> list[Sample]:
    """Takes a sample after each rest, until a wait is cut short.

    A thread that simply woke up would get the GIL where the script next lets go of it, and so
    would blame a tensor operation for the Python code before it. This one wakes early, shortens
    the switch interval, and takes its sample at the moment that was drawn.
    """
    samples: list[Sample] = []
    reads = functools.partial(stacks_of, threads), core.now
    for rest in rests:
        due = time.monotonic() + rest
        if rest > _LEAD_S and wait(True, rest - _LEAD_S):
            break
        lead = due - time.monotonic()
        core.usual_interval_s = usual_interval(core)
        set_interval(min(core.usual_interval_s, SAMPLING_INTERVAL_S))
        try:
            if lead > 0 and wait(True, lead):
                break
            stacks, now = map(_call, reads)
            samples.append((now, stacks, time.monotonic() - due, lead < _LEAD_S / 4))
        finally:
            set_interval(usual_interval(core))
    return samples


def _resume_collection() -> None:
    if _collection_is_held:
        gc.enable()
        _collection_is_held.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_resume_collection)
