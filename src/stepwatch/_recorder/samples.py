"""What the background thread notes by itself: where each thread is, and CPU and memory."""

from __future__ import annotations

import os
import sys
import time
from types import FrameType

from stepwatch._recorder.frames import PACKAGE_FOLDER
from stepwatch._recorder.hot import core
from stepwatch._runfile import format as fmt
from stepwatch._runfile import ops

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_MOST_THREADS = 8
_MOST_FRAMES = 24

Frame = tuple[str, int, str, bool]  # file, line, function, and whether it is the user's own


class Stacks:
    """Of a busy thread, only the user's own line is noted; of a silent one, the whole stack."""

    def __init__(self) -> None:
        self._noted: dict[int, list[Frame]] = {}

    def changes(self) -> list[fmt.Note]:
        frames, now, changed = sys._current_frames(), core.now(), {}
        latest = sorted(enumerate(core.threads(), 1), key=lambda track: -track[1][1])
        # A thread that has just moved is the likeliest to matter, and so is the first.
        for track, (thread, moved_at) in sorted(latest[:_MOST_THREADS] + latest[-1:]):
            if thread in frames:
                stack = _stack_of(frames[thread])
                if now - moved_at < 400_000_000:
                    stack = [frame for frame in stack if frame[3]][-1:]
                if stack != self._noted.get(track):
                    self._noted[track] = changed[str(track)] = stack
        return [("stack", changed)] if changed else []


def _stack_of(frame: FrameType | None) -> list[Frame]:
    """Outermost first. A deep stack keeps its inner end, and the user's own frames."""
    stack: list[Frame] = []
    while frame is not None and len(stack) < 2 * _MOST_FRAMES:
        file = frame.f_code.co_filename
        own = _is_users(file)
        if not file.startswith(PACKAGE_FOLDER) and (own or len(stack) < _MOST_FRAMES):
            stack.append((file, frame.f_lineno or 0, frame.f_code.co_name, own))
        frame = frame.f_back
    return stack[::-1]


def _is_users(file: str) -> bool:
    installed = "site-packages" in file or "dist-packages" in file
    return not (installed or file.startswith((PACKAGE_FOLDER, _STANDARD_LIBRARY, "<frozen")))


def note_usage() -> None:
    now = core.now()
    core.put(now, ops.CPU_TIME, 0, time.process_time_ns() // 1_000_000)
    core.put(now, ops.MEMORY, 0, _resident_bytes() >> 20)


def _resident_bytes() -> int:
    """Without psutil where that can be helped: importing it would cost the job's time."""
    if sys.platform == "linux":
        with open("/proc/self/statm", "rb") as file:
            return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    import psutil

    return int(psutil.Process().memory_info().rss)
