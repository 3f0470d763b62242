"""What the C extension, its fallback and their callers share."""

from __future__ import annotations

import sys
from collections import namedtuple
from collections.abc import Callable
from types import CodeType, FrameType

from stepwatch._hints import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stepwatch._recorder.pure_python import Core

OFF, ON, ARMED = 0, 1, 2
WAKES_NO_RUN = 1 << 30  # among a span's blockers: it is recorded only in a run that is awake
FETCHING, INDEXING, MAKING = 0, 1, 2
MAX_FRAMES = 128
SAMPLING_INTERVAL_S = 0.000021  # a stretch of Python that is shorter than this is never sampled

Describer = Callable[..., tuple[int, int]]  # a call's arguments to a record's subject and value
Repeat = tuple[int, int | str | None, bool]  # a value, an argument, and whether it counts down
Description = tuple[int, int, Repeat | None]
Advice = Callable[..., object]
Observer = Callable[[int, int, int], None]
# Code, line and globals. An instruction that has no line gives its inverted offset instead.
Frame = tuple[CodeType, int, dict[str, Any]]
# The time, each thread's stack, how many seconds late it came, and whether the GIL was held before.
Sample = tuple[int, list[list[Frame]], float, bool]
Wait = Callable[[bool, float], bool]  # as a lock's `acquire`


class Tensors(namedtuple("Tensors", ["grad_enabled", "kind", "is_observed", "shape_of"])):
    """How to ask a framework. A tensor that `is_observed` gives its shape through `shape_of`."""


class CallFailed(BaseException):
    """Raised in an advice, at its `yield`. The function's own error goes on whatever it does."""

    @property
    def error(self) -> BaseException:
        error: BaseException = self.args[0]
        return error


def usual_interval(core: Core) -> float:
    """Returns Python's switch interval, as it is when no sample is due."""
    now = sys.getswitchinterval()
    return core.usual_interval_s if abs(now - SAMPLING_INTERVAL_S) < 5e-7 else now


def set_interval(seconds: float) -> None:
    sys.setswitchinterval(seconds + 1e-9)  # it is cut to whole microseconds


def stack_from(frame: FrameType | None) -> list[Frame]:
    stack: list[Frame] = []
    while frame is not None and len(stack) < MAX_FRAMES:
        stack.append((frame.f_code, frame.f_lineno or ~frame.f_lasti, frame.f_globals))
        frame = frame.f_back
    return stack
