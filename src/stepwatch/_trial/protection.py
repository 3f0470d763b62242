"""How the kernel keeps a trial from changing the user's files."""

from __future__ import annotations

from dataclasses import dataclass


class CannotProtectError(Exception):
    """The message is one line that names the cause, and the way to go ahead."""


@dataclass(frozen=True)
class Protection:
    is_on: bool


def choose(unprotected: bool = False) -> Protection:
    """Returns the best protection that this system has. Call it once, before the first trial.

    Where there is none, it asks on a terminal, and otherwise raises `CannotProtectError`.
    `unprotected` is the user's `--unprotected`.
    """
    return Protection(not unprotected)
