"""Samples the line that each marking thread is on, at a low and jittered rate."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import sys
import time
from types import CodeType

from stepwatch._recorder import names, run_state, stacks
from stepwatch._recorder.frames import PACKAGE_FOLDER
from stepwatch._recorder.hot import core, sample_stacks
from stepwatch._recorder.hot_types import Frame, Wait
from stepwatch._runfile import notes, ops
from stepwatch._runfile.note_types import Note
from stepwatch._runfile.notes import Stack, StackFrame
from stepwatch._source.fingerprint import fingerprint_of

_SHORTEST_IN_TRAINING_S, _SHORTEST_S, _LONGEST_S = 0.015, 0.04, 0.25  # between two samples
_SAMPLES_AT_FIRST = 250
_BURST_S = 0.125  # the samples of this long are taken before any is looked at
_MOST_SITES, _MOST_FRAMES, _MOST_STACKS = 0xFFFF, 12, 1024
_WAITING_METHODS, _WAITING_BUILT_IN = ("synchronize", "item", "tolist", "cpu"), "float"


class LineSampler:
    def __init__(self) -> None:
        self._sites: dict[Stack, int] = {}
        self._stacks: dict[tuple[int, ...], tuple[int, list[CodeType]]] = {}
        # Drawn at once: each system call would hand the GIL back and forth once more.
        self._draws = itertools.cycle(os.urandom(4093))
        self._files: set[str] = set()
        self._waits = notes.DeviceWaits()  # those that are still to be noted
        self._started_at = time.time()
        self._is_importing = False
        self._noted, self._trains, self._began = 0, False, time.monotonic()

    def sample_soon(self, wait: Wait, within_s: float) -> bool:
        """Takes the next few samples. True if `wait` was cut short."""
        interval, threads = self._interval(), stacks.marking_threads()
        count = max(1, int(min(within_s, _BURST_S) / interval))
        rests = [interval * (0.5 + next(self._draws) / 255) for _ in range(count)]
        samples = sample_stacks(core, wait, rests, [one.ident for one in threads])
        for now, found, late_s, gil_was_held in samples:
            # One long call that holds the GIL gives one late sample, which stands for all of it.
            self.record(now, threads, found, interval + max(0.0, late_s), gil_was_held)
            self._is_importing = not self._trains and any(map(_imports, found[:1]))
        return len(samples) < count

    def _interval(self) -> float:
        """A short loop needs its samples soon, so they thin out from when training begins."""
        if not self._trains and core.seen & names.TRAINS:
            self._trains, self._began = True, time.monotonic()
        # An import's stacks are deep and all differ, so each takes a millisecond to read.
        before_training = _BURST_S if self._is_importing else _SHORTEST_S
        shortest = _SHORTEST_IN_TRAINING_S if self._trains else before_training
        return min(max((time.monotonic() - self._began) / _SAMPLES_AT_FIRST, shortest), _LONGEST_S)

    def record(
        self,
        now: int,
        threads: list[stacks.MarkingThread],
        found: list[list[Frame]],
        seconds: float,
        gil_was_held: bool = False,
    ) -> None:
        """Records where each thread was, as standing for so many seconds."""
        value = int(seconds * 1e3) << 1 | gil_was_held
        for thread, frames in zip(threads, found, strict=True):
            if frames:
                core.put(now, ops.LINE, thread.track << 16 | self._number_of_stack(frames), value)

    def _number_of_stack(self, frames: list[Frame]) -> int:
        """A loop's stacks recur, and reading one anew holds the GIL for as long as a small step."""
        codes, lines, _ = zip(*frames, strict=True)
        key = len(run_state.part(stacks.LoopCode)), *map(id, codes), *lines
        if (known := self._stacks.get(key)) is None:
            if len(self._stacks) >= _MOST_STACKS:
                self._stacks.clear()
            # The code is kept, so that no other gets its `id`.
            known = self._stacks[key] = self._number(_site_of(frames)), [*codes]
            if known[0] and "torch" in sys.modules and _can_wait_for_a_device(frames):
                self._waits[str(known[0])] = True
        return known[0]

    def _number(self, site: Stack | None) -> int:
        """0 is an unknown line."""
        if site is not None and len(self._sites) < _MOST_SITES:
            self._sites.setdefault(site, len(self._sites) + 1)
        return self._sites.get(site, 0) if site else 0

    def new_sites(self) -> list[Note]:
        fresh = {str(self._sites[site]): site for site in list(self._sites)[self._noted :]}
        self._noted += len(fresh)
        lines = {
            number: next((frame for frame in frames if frame[3]), frames[0])[:3]
            for number, (frames, *_) in fresh.items()
        }
        files = {frame[0] for frames, *_ in fresh.values() for frame in frames if frame[3]}
        sources = {file: self._fingerprint(file) for file in files - self._files}
        self._files |= files
        waits, self._waits = self._waits, notes.DeviceWaits()
        found: list[Note] = [notes.SampledLines(lines), notes.SampledStacks(fresh)]
        found += notes.Fingerprints(sources), waits
        return [note for note in found if note]

    def _fingerprint(self, file: str) -> int | None:
        """None for a file that may have been edited since it was loaded."""
        with contextlib.suppress(OSError, ValueError):
            if os.path.isfile(file) and os.path.getmtime(file) <= self._started_at:
                return fingerprint_of(file)
        return None


def _can_wait_for_a_device(frames: list[Frame]) -> bool:
    """Whether a stack is in a call that reads a tensor or waits for a stream, or may be."""
    frame = next((one for one in frames if stacks.kind_of(one) != stacks.PLUMBING), frames[0])
    code = frame[0]
    if code.co_name in ("synchronize", "__format__") or code.co_filename.endswith("_tensor_str.py"):
        return True
    may_wait = {*_WAITING_METHODS, _WAITING_BUILT_IN}.intersection(code.co_names)
    return bool(may_wait) and stacks.line_of(frame) in _lines_that_can_wait(code)


@functools.lru_cache(64)
def _lines_that_can_wait(code: CodeType) -> set[int | None]:
    """These calls are C, and so have no frame: only the caller's bytecode shows them."""
    import dis

    offsets = [
        one.offset
        for one in dis.get_instructions(code)
        if (one.opname in ("LOAD_ATTR", "LOAD_METHOD") and one.argval in _WAITING_METHODS)
        or (one.opname in ("LOAD_GLOBAL", "LOAD_NAME") and one.argval == _WAITING_BUILT_IN)
    ]
    return {line for start, end, line in code.co_lines() if any(start <= n < end for n in offsets)}


def _site_of(frames: list[Frame]) -> Stack | None:
    kept: list[StackFrame] = []
    called: list[Frame] = []  # the library's frames inside the first that is kept
    loop_code = run_state.part(stacks.LoopCode)
    for frame in frames:
        code, kind = frame[0], stacks.kind_of(frame)
        if code.co_name == "_bootstrap" or len(kept) == _MOST_FRAMES:
            break  # beyond that lie the frames of a forked child's parent
        if kind == stacks.USERS or id(code) in loop_code:
            kept.append(_noted(frame, kind))
        elif not kept and not code.co_filename.startswith((PACKAGE_FOLDER, "<")):
            called.append(frame)
    in_library = [frame for frame in called if stacks.kind_of(frame) == stacks.LIBRARY]
    imports = _imports(frames)
    if not (kept or in_library):
        return None
    is_own = _is_in_stepwatch(frames)
    if not called:
        return tuple(kept), None, None, None, imports, is_own
    inner = (in_library or called)[0]
    innermost = inner[0].co_filename, inner[0].co_firstlineno, _function_of(inner), False
    # A loader's `__next__` or a module's `_call_impl` only passes the work on.
    public = next((one for one in in_library[::-1] if not _is_private(one)), inner)
    transforms = (one for one in in_library if one[0].co_name in ("__call__", "forward"))
    transform = next((_function_of(one).rpartition(".")[0] for one in transforms), None)
    if not kept:
        return (_noted(inner, stacks.LIBRARY),), None, innermost, transform, imports, is_own
    return tuple(kept), _function_of(public), innermost, transform, imports, is_own


def _imports(frames: list[Frame]) -> bool:
    return any(one[0].co_name == "_find_and_load" for one in frames)


def _is_in_stepwatch(frames: list[Frame]) -> bool:
    """Whether the innermost frames are stepwatch's, or the standard library's that it called."""
    inner = itertools.takewhile(lambda one: stacks.kind_of(one) == stacks.PLUMBING, frames)
    return any(code.co_filename.startswith(PACKAGE_FOLDER) for code, _, _ in inner)


def _is_private(frame: Frame) -> bool:
    parts = getattr(frame[0], "co_qualname", frame[0].co_name).split(".")
    return any(part[0] in "_<" and not part.endswith("__") for part in parts)


def _noted(frame: Frame, kind: str) -> StackFrame:
    name = frame[0].co_name if kind == stacks.USERS else _function_of(frame)
    return frame[0].co_filename, stacks.line_of(frame), name, kind == stacks.USERS


def _function_of(frame: Frame) -> str:
    """With its package, as in "torch.Tensor.backward"."""
    code, _, variables = frame
    package = str(variables.get("__name__")).partition(".")[0]
    return f"{package}.{getattr(code, 'co_qualname', code.co_name).partition('.<locals>')[0]}"
