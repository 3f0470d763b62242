"""Names what a compiler is working on."""

from __future__ import annotations

from stepwatch._recorder import names
from stepwatch._recorder.hot import Span
from stepwatch._runfile import ops


def enter(span: Span, function: str, *, counts: bool = True) -> bool:
    """Of a compile that comes in several stages, one `counts`."""
    return span.ready() and span.enter(
        ops.COMPILING, names.number(function, names.FUNCTION), counts
    )
