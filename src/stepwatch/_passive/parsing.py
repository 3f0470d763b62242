"""Parses source inside a job, which must notice nothing of that."""

from __future__ import annotations

import ast
import contextlib
import gc
import re
import warnings

_LONGEST_FILE = 20_000  # lines
_NAME = "<stepwatch's copy>"
_SILENCE = ("ignore", None, Warning, re.compile(_NAME), 0)


def parse(text: str) -> ast.Module | None:
    """Returns the tree of some source, or None if that is empty, invalid or very long.

    It gives no warning, whatever the source holds.
    """
    if not text or text.count("\n") > _LONGEST_FILE:
        return None
    # `catch_warnings` would silence other threads too, and make the job repeat its own warnings.
    filters: list[object] = warnings.filters  # type: ignore[assignment]
    # So many new objects would bring on a full collection, which takes longer than the parse.
    was_collecting = gc.isenabled()
    try:
        gc.disable()
        filters.insert(0, _SILENCE)
        return ast.parse(text, _NAME)
    except (SyntaxError, ValueError, RecursionError):
        return None
    finally:
        with contextlib.suppress(ValueError):
            filters.remove(_SILENCE)
        if was_collecting:
            gc.enable()
