"""What an experiment tracker is to an export."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Protocol, TypeVar

from stepwatch._runfile import secrets
from stepwatch._views.exports.scalars import Point
from stepwatch._views.wording import plain

T = TypeVar("T")

_FIRST_REST_S, _LONGEST_REST_S = 1.0, 30.0
_LONGEST_CAUSE = 300


class TrackerError(ValueError):
    """A client's error, as one line."""

    def __init__(self, tracker: str, cause: BaseException, may_pass: bool) -> None:
        words = secrets.mask(str(cause)).split() or [type(cause).__name__]
        what = "doesn't answer" if may_pass else "refused the export"
        super().__init__(f"{tracker} {what}: {plain(' '.join(words))[:_LONGEST_CAUSE]}")
        self.may_pass = may_pass


@dataclass
class TrackerServer:
    """The one that the tracker's own settings name."""

    joins: bool  # adds to the job's own run there
    waits: bool  # for as long as it doesn't answer
    say: Callable[[str], None]

    def ask(self, request: Callable[[], T]) -> T:
        rest, has_failed = _FIRST_REST_S, False
        while True:
            try:
                answer = request()
            except TrackerError as error:
                if not (error.may_pass and self.waits):
                    raise
                if not has_failed:
                    self.say(f"{error}. Nothing is lost: trying until it does.")
                time.sleep(rest)
                rest, has_failed = min(2 * rest, _LONGEST_REST_S), True
            else:
                if has_failed:
                    self.say("the server answers again")
                return answer


@dataclass(frozen=True)
class Destination:
    name: str
    folder: str
    server: TrackerServer | None = None
    own_run: Mapping[str, str] | None = None  # the job's, if it is joined: its `id` and the like


class Tracker(Protocol):
    place: str  # where the points go

    def __init__(self, to: Destination) -> None: ...

    def write(self, points: Iterable[Point]) -> None: ...

    def close(self) -> None: ...

    def discard(self) -> None:
        """Removes what this export wrote, as far as that can be done."""


@contextlib.contextmanager
def environment(defaults: Mapping[str, str]) -> Iterator[None]:
    added = {name: value for name, value in defaults.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)
