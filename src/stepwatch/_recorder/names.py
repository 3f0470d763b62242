"""Numbers for the names of phases and metrics, and the spans that carry them."""

from __future__ import annotations

from stepwatch._recorder import faults
from stepwatch._recorder.hot import Span, core
from stepwatch._runfile.format import AUTOMATIC

MAX_USER_NAMES = 1000
MAX_NAME_LENGTH = 200
OVERFLOW = "(more names)"

# Who uses a name. A leaked `begin` is dropped by its number, so it shares that with no block.
BLOCK, ENDS = "block", "ends"
METRIC, FUNCTION = "metric", "function"

# What an open span means to others: see `Span`.
BY_HAND = 1
DATA = 2
TRANSFER = 4
FORWARD = 8
BACKWARD = 16
OPTIMIZER = 32
COMPUTE = 64
COMPILE = 128
CHECKPOINT = 256
VALIDATION = 512
TRAINERS_STEP = 1024  # a trainer counts this step and its updates itself
ENVIRONMENT = 2048
SYNC = 4096
TRAINER = 8192  # only ever seen, and never open
GENERATES = 16384
REWARDS = 32768
ROLLS_OUT = 65536  # a trainer says so
TRAINS = GENERATES | BY_HAND | BACKWARD | OPTIMIZER | COMPUTE | TRAINERS_STEP
TRAINS_OR_LOADS = TRAINS | DATA

table: dict[int, tuple[str, str]] = {}
_numbers: dict[tuple[str, str], int] = {}
_counter = iter(range(1, 1 << 30))  # its `next` is atomic, so no lock has to survive a fork


def number(name: str, kind: str, *, built_in: bool = False) -> int:
    key = name[:MAX_NAME_LENGTH], kind
    if key not in _numbers:
        if kind == FUNCTION and not built_in and len(_numbers) >= MAX_USER_NAMES // 2:
            return number(OVERFLOW, kind, built_in=True)  # the rest of the room is the user's
        if len(_numbers) >= MAX_USER_NAMES and not built_in:
            faults.warn_once(
                "names",
                f"more than {MAX_USER_NAMES} names of phases and metrics: "
                f"further phases are booked together as {OVERFLOW}, further metrics are left out",
            )
            return number(OVERFLOW, kind, built_in=True)
        fresh = next(_counter)
        table[fresh] = key
        _numbers.setdefault(key, fresh)
    return _numbers[key]


def overflowed(name_number: int) -> bool:
    return table[name_number][0] == OVERFLOW


def automatic(name: str | None, bit: int = 0, blocked_by: int = 0) -> Span:
    """A span for an adapter. With no name it only carries marks."""
    return Span(core, number(name, AUTOMATIC, built_in=True) if name else 0, bit, blocked_by)
