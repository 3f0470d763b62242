"""Notes the debugging flags that are on, and the lines at which a script makes its settings."""

from __future__ import annotations

import os
import sys

from stepwatch._recorder import run_state, session, stacks
from stepwatch._recorder.hot_types import stack_from
from stepwatch._runfile.notes import Settings
from stepwatch._source import trees


class _Flags(dict[str, str | None]):
    """Each flag that is on, and its line."""


def flag_is_on(flag: str, *words: str) -> None:
    """`words` are the names with which a script may have turned it on."""
    if flag not in (flags := run_state.part(_Flags)):
        flags[flag] = _line_with(words, _users_files())
        session.note(Settings(flags=dict(flags)))


def note_lines(**words: tuple[str, ...]) -> None:
    files = _users_files()
    session.note(Settings(lines={name: _line_with(own, files) for name, own in words.items()}))


def _users_files() -> list[str]:
    """Those on the stack, the script first."""
    own = [one for one in stack_from(sys._getframe()) if stacks.kind_of(one) == stacks.USERS]
    return list(dict.fromkeys(code.co_filename for code, _, _ in reversed(own)))


def _line_with(words: tuple[str, ...], files: list[str]) -> str | None:
    for word in words:
        for file in files:
            if line := trees.first_mentions(file).get(word):
                return f"{os.path.basename(file)}:{line}"
    return None
