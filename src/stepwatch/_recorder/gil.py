"""Lets our threads have the GIL soon: busy Python code keeps it for one switch interval."""

from __future__ import annotations

import sys

_SHORT_S = 0.0002

_askers: set[str] = set()
_usual: float | None = None


def shorten_turns(asker: str) -> None:
    global _usual
    _askers.add(asker)
    if (interval := sys.getswitchinterval()) > 1.01 * _SHORT_S:
        _usual = interval
        sys.setswitchinterval(_SHORT_S)


def restore_turns(asker: str) -> None:
    """An interval that the script has set in the meantime stays."""
    global _usual
    _askers.discard(asker)
    usual = _usual
    if usual is not None and not _askers:
        _usual = None
        if abs(sys.getswitchinterval() - _SHORT_S) < 2e-6:
            sys.setswitchinterval(usual + 1e-9)  # it is cut to whole microseconds
