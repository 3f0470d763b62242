"""Checks of arguments, with errors that name them."""

from __future__ import annotations

import operator
from typing import Any


def count(name: str, value: Any, least: int = 0) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be a whole number, not {value!r}") from None
    if number < least:
        raise ValueError(f"{name} must be at least {least}, not {number}")
    return number


def optional_count(name: str, value: Any, least: int = 0) -> int | None:
    return None if value is None else count(name, value, least)
