"""Where each thread is right now, and which of its frames are the user's own."""

from __future__ import annotations

import functools
import os
import sys
from collections import namedtuple
from types import CodeType, FrameType

from stepwatch._hints import Any
from stepwatch._recorder.frames import PACKAGE_FOLDER
from stepwatch._recorder.hot import core, stacks_of
from stepwatch._recorder.hot_types import Frame
from stepwatch._runfile.notes import CurrentStacks, StackFrame

USERS, LIBRARY, PLUMBING = "user", "library", "plumbing"
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_MOST_THREADS = 8
_MOST_FRAMES = 24

MarkingThread = namedtuple("MarkingThread", ["track", "ident", "moved_at"])


class LoopCode(dict[int, CodeType]):
    """The functions from which a model is called or trained, by `id`: hashing code is slow."""


class Stacks:
    """Of a busy thread, only the user's own line is noted; of a silent one, the whole stack."""

    def __init__(self) -> None:
        self._noted: dict[int, list[StackFrame]] = {}

    def changes(self) -> list[CurrentStacks]:
        threads, changed = marking_threads(), CurrentStacks()
        found, now = stacks_of([one.ident for one in threads]), core.now()
        for (track, _, moved_at), frames in zip(threads, found, strict=True):
            stack = _shortened(frames)
            if now - moved_at < 400_000_000:
                stack = [frame for frame in stack if frame[3]][-1:]
            if frames and stack != self._noted.get(track):
                self._noted[track] = changed[str(track)] = stack
        return [changed] if changed else []


def marking_threads() -> list[MarkingThread]:
    """Returns the first thread, and some of those that moved last."""
    threads = [MarkingThread(track, *one) for track, one in enumerate(core.threads(), 1)]
    if len(threads) > _MOST_THREADS:
        threads[1:] = sorted(threads[1:], key=lambda one: -one.moved_at)[: _MOST_THREADS - 1]
    return threads


def _shortened(frames: list[Frame]) -> list[StackFrame]:
    """Outermost first. A deep stack keeps its inner end, and the user's own frames."""
    stack: list[StackFrame] = []
    for frame in frames:
        code, own = frame[0], kind_of(frame) == USERS
        if own or not (code.co_filename.startswith(PACKAGE_FOLDER) or len(stack) >= _MOST_FRAMES):
            stack.append((code.co_filename, line_of(frame), code.co_name, own))
    return stack[: 2 * _MOST_FRAMES][::-1]


def line_of(frame: Frame) -> int:
    """A loop's jump back has no line, and is just where a busy thread hands over the GIL."""
    code, line, _ = frame
    if line >= 0:
        return line
    before = [known for start, _, known in code.co_lines() if known and start <= ~line]
    return before[-1] if before else code.co_firstlineno


def raised_at(error: BaseException) -> str | None:
    """The user's innermost line in a traceback."""
    found, entry = None, error.__traceback__
    while entry is not None:
        code = entry.tb_frame.f_code
        if kind_of((code, entry.tb_lineno, entry.tb_frame.f_globals)) == USERS:
            found = f"{os.path.basename(code.co_filename)}:{entry.tb_lineno}"
        entry = entry.tb_next
    return found


def place_of(frames: list[Frame]) -> str | None:
    """Returns the user's innermost file and line, or else the innermost of all."""
    frame = next((one for one in frames if kind_of(one) == USERS), frames[0] if frames else None)
    return frame and f"{os.path.basename(frame[0].co_filename)}:{line_of(frame)}"


def variables_of(frame: FrameType) -> dict[str, Any]:
    """Returns a copy of a frame's variables, and leaves no other copy behind."""
    variables = frame.f_locals
    copy = dict(variables)
    # Up to Python 3.12 a function's frame keeps this snapshot, which would keep tensors alive.
    # It stays if the script holds it too, as the result of `locals()`, or if a debugger is at work.
    is_snapshot = sys.version_info < (3, 13) and frame.f_code.co_flags & 1
    if is_snapshot and sys.getrefcount(variables) <= 3 and not (sys.gettrace() or sys.getprofile()):
        variables.clear()
    return copy


def kind_of(frame: Frame) -> str:
    """The script itself is the user's, wherever it lies."""
    is_script = frame[2].get("__name__") in ("__main__", "__mp_main__")
    is_generated = "__autograph_generated_file" in frame[0].co_filename  # with the script's globals
    return USERS if is_script and not is_generated else kind_of_file(frame[0].co_filename)


def is_a_librarys(kind: type) -> bool:
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return kind.__module__ != "__main__" and kind_of_file(file or "<") == LIBRARY


@functools.lru_cache(4096)
def kind_of_file(file: str) -> str:
    if file.startswith((PACKAGE_FOLDER, "<")) or "__autograph_generated_file" in file:
        return PLUMBING
    if "site-packages" in file or "dist-packages" in file:
        return LIBRARY
    return PLUMBING if file.startswith(_STANDARD_LIBRARY) else USERS
