"""How the frameworks say that memory has run out."""

from __future__ import annotations

import re

# As Python, torch, XLA, TensorFlow and the C library word it.
_ERRORS = (
    r"MemoryError|out of memory|allocate memory|not enough memory|bad_alloc|resource_?exhausted"
)


def tells_of_no_memory(error_type: str, message: str | None) -> bool:
    return re.search(_ERRORS, f"{error_type} {message}", re.IGNORECASE) is not None
