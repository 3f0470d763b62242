"""A fault of stepwatch's own gives one warning, and training goes on."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator

_warned: set[str] = set()


def strict() -> bool:
    return os.environ.get("STEPWATCH_STRICT") == "1"


def say(text: str) -> None:
    """A line on standard error, which may be closed or missing."""
    with contextlib.suppress(Exception):
        sys.stderr.write(text + "\n")
        sys.stderr.flush()


def warn_once(key: str, message: str) -> None:
    if key not in _warned:
        _warned.add(key)
        say(f"stepwatch: warning: {message}")


def report(what: str, error: Exception) -> None:
    """`what` says what the user loses, such as "the run is not recorded"."""
    if strict():
        raise error
    warn_once(what, f"{what}: {cause_of(error)}")


def cause_of(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    return f"{type(error).__name__}: {error}".splitlines()[0]


@contextlib.contextmanager
def guard(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        report(what, error)
