"""Keeps stepwatch's wrappers out of the script's tracebacks."""

from __future__ import annotations

import os
import sys
from types import TracebackType

PACKAGE_FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep


def _is_own(entry: TracebackType) -> bool:
    return entry.tb_frame.f_code.co_filename.startswith(PACKAGE_FOLDER)


def hide_own_frames(error: BaseException) -> None:
    """Call it in a wrapper's `except`, before a bare `raise`.

    From Python 3.11 on, that `raise` takes the traceback from the exception as it is now.
    """
    entry = error.__traceback__
    while entry is not None and _is_own(entry):
        entry = entry.tb_next
    error.__traceback__ = entry


def hide_own_frames_at_exit() -> None:
    """Python 3.10 puts the wrapper's frame back, so there the final traceback is filtered."""
    if sys.version_info >= (3, 11):
        return
    previous = sys.excepthook

    def excepthook(
        kind: type[BaseException], error: BaseException, traceback: TracebackType | None
    ) -> None:
        entry = traceback
        while entry is not None and entry.tb_next is not None:
            if _is_own(entry.tb_next):
                entry.tb_next = entry.tb_next.tb_next
            else:
                entry = entry.tb_next
        previous(kind, error, traceback)

    sys.excepthook = excepthook
