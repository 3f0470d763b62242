"""A JSON Schema for what `plain_data` makes of a dataclass."""

from __future__ import annotations

import dataclasses
import types
import typing
from collections.abc import Sequence
from typing import Any

from stepwatch._analysis.loop.rules import Reason

_PLAIN = {bool: "boolean", int: "integer", str: "string", type(None): "null"}


def schema_of(kind: type) -> dict[str, Any]:
    """Later releases may add keys, so further ones are allowed."""
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **_of(kind)}


def _of(kind: Any) -> dict[str, Any]:
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if kind in _PLAIN:
        return {"type": _PLAIN[kind]}
    if kind is float:
        return {"type": ["number", "null"]}  # JSON has no NaN
    if origin in (typing.Union, types.UnionType):
        return {"anyOf": [_of(part) for part in parts]}
    if origin in (list, Sequence):
        return {"type": "array", "items": _of(parts[0])}
    if origin is tuple:
        return {"type": "array", "prefixItems": [_of(part) for part in parts]}
    if origin is dict:
        return {"type": "object", "additionalProperties": _of(parts[1])}
    hints = typing.get_type_hints(kind)
    shown = [one.name for one in dataclasses.fields(kind) if one.metadata.get("in_json", True)]
    keys = {"from" if (kind, name) == (Reason, "source") else name: hints[name] for name in shown}
    properties = {key: _of(hint) for key, hint in keys.items()}
    return {"title": kind.__name__, "type": "object", "properties": properties, "required": [*keys]}
