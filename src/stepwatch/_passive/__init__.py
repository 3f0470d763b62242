"""Reads the job's objects without running any of their code.

No property, `__getattr__`, `__len__`, `__eq__` or `__torch_function__` of the job's is called.
Where a value comes from a simple Python function, it is worked out from the function's source.
"""

from __future__ import annotations

from stepwatch._hints import Any
from stepwatch._passive import storage
from stepwatch._passive.storage import (
    MISSING,
    Computed,
    dict_of,
    fields_of,
    fingerprint,
    note_length,
    shape_of,
)

__all__ = [
    "attribute", "dict_of", "fields_of", "fingerprint", "length_of", "note_length", "shape_of",
]  # fmt: skip


def attribute(owner: object, name: str) -> Any:
    """Returns `owner.name`, or None if there is none or only the job's code could give it."""
    try:
        value = storage.look_up(owner, name)
        if type(value) is Computed:
            from stepwatch._passive.interpreter import Interpreter

            value = Interpreter().call(value.function, *value.arguments)
    except Exception:
        return None
    return None if value is MISSING else value


def length_of(subject: object) -> int | None:
    """Returns `len(subject)`, or None if it has none or only the job's code could give it.

    It knows built-in containers, arrays and data frames, any `__len__` that only does arithmetic
    on such lengths and on stored values, as those of torch's loaders and samplers do, and any
    length that was given to `note_length`.
    """
    from stepwatch._passive.interpreter import Interpreter

    try:
        return Interpreter().length(subject)
    except Exception:
        return None
