"""How many samples a batch holds. Where its shape allows two answers, there is none."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from stepwatch._passive import attribute, dict_of, fields_of, shape_of
from stepwatch._passive.storage import shape_reader_in_c
from stepwatch._recorder.hot import OutlineCache
from stepwatch._runfile.ops import UNKNOWN_SIZE

# The sizes that a part of a batch allows. None allows any: a flag or a note has no say.
Candidates = set[int] | None

_ATOMS = (str, bytes, int, float, type(None))
_MOST_FIELDS = 4  # a longer list may as well be a list of samples
_MOST_INSPECTED = 16
_DEEPEST = 4


def _size_of(batch: object) -> int:
    try:
        if type(batch) in (tuple, list) and len(batch) == 2:  # type: ignore[arg-type]
            inputs, targets = batch  # type: ignore[misc]
            first, second = shape_of(inputs), shape_of(targets)  # type: ignore[has-type]
            if first and second and first[0] == second[0]:
                return int(first[0])
        elif type(batch) is dict and len(batch) <= _MOST_INSPECTED:
            shapes = [*map(shape_of, batch.values())]
            if all(shapes) and len(rows := {shape[0] for shape in shapes}) == 1:  # type: ignore[index]
                return int(rows.pop())
        elif shape := shape_of(batch):
            return int(shape[0])
        found = _candidates(batch, 0)
    except Exception:  # a batch may hold anything
        return UNKNOWN_SIZE
    return found.pop() if found and len(found) == 1 else UNKNOWN_SIZE


@functools.lru_cache(256)
def outline_reader(kind: type) -> Callable[[Any], object] | None:
    """Returns how to read all that a part of a batch adds to its size, without Python."""
    return type if any(kind is one for one in _ATOMS) else shape_reader_in_c(kind)


batch_size: Callable[[object], int] = OutlineCache(_size_of, outline_reader)


def _candidates(part: Any, depth: int) -> Candidates:
    kind = type(part)
    if issubclass(kind, _ATOMS) or depth > _DEEPEST:
        return None
    if (shape := shape_of(part)) is not None:
        return {int(shape[0])} if shape else None
    if issubclass(kind, list):
        return _of_sequence(list.copy(part), depth)
    if issubclass(kind, tuple):
        items, fields = tuple(tuple.__iter__(part)), getattr(kind, "_fields", None)
        if fields is None:
            return _of_sequence(items, depth)
        return set() if "batch_sizes" in fields else _agreed(items, depth)  # packed sequences
    if (mapping := dict_of(part)) is not None:
        return _agreed(mapping.values(), depth)
    if hasattr(kind, "num_graphs") and type(graphs := attribute(part, "num_graphs")) is int:
        return {graphs}
    if fields := getattr(kind, "__dataclass_fields__", None):
        return _agreed((attribute(part, field) for field in fields), depth)
    stored = fields_of(part)
    if type(graphs := stored.get("num_graphs")) is int:
        return {graphs}
    if "provide_data" in stored and "pad" in stored:  # filled up to a fixed size
        padded = _agreed(stored["data"], depth)
        return padded and {size - (stored["pad"] or 0) for size in padded}
    return None


def _agreed(fields: Iterable[Any], depth: int) -> Candidates:
    agreed = None
    for field in fields:
        if (found := _candidates(field, depth + 1)) is not None:
            agreed = found if agreed is None else agreed & found
    return agreed


def _of_sequence(items: Sequence[Any], depth: int) -> Candidates:
    """A sequence holds either the fields of a batch, or its samples."""
    head = items[:_MOST_INSPECTED]
    as_fields = _agreed(head, depth)
    if depth == 0 and isinstance(items, tuple):
        return as_fields
    if not items or len({_kind(item) for item in head}) > 1:
        return as_fields if items else None
    if as_fields is None:
        return {len(items)}
    if depth == 0 and len(items) <= 2:
        return as_fields
    if depth == 0 and len(items) <= _MOST_FIELDS and not as_fields:
        return as_fields if _ragged_in_time_first(head) else {len(items)}
    return as_fields | {len(items)}


def _kind(item: Any) -> object:
    shape = shape_of(item)
    return type(item) if shape is None else (type(item), len(shape), attribute(item, "dtype"))


def _ragged_in_time_first(items: Sequence[Any]) -> bool:
    """A few matrices of unlike heights may be fields whose second axis is the batch."""
    return any(len(shape_of(item) or ()) > 1 for item in items)
