"""A stopwatch for one block."""

from __future__ import annotations

from stepwatch._recorder import faults, session
from stepwatch._recorder.hot import core
from stepwatch._units import duration


class Timer:
    def __init__(self, label: str | None) -> None:
        self.label = label
        self._began: int | None = None
        self._elapsed = 0

    @property
    def seconds(self) -> float:
        """The block's duration; inside the block, the time so far."""
        return (self._elapsed if self._began is None else core.now() - self._began) / 1e9

    def __enter__(self) -> Timer:
        self._began = core.now()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._began is not None:
            self._elapsed, self._began = core.now() - self._began, None
        if not session.turned_off():
            faults.say(f"{self.label or 'elapsed'}: {duration(self.seconds)}")


def timer(label: str | None = None) -> Timer:
    """Times one `with` block, prints to standard error, and keeps `.seconds`. It needs no run."""
    return Timer(label)
