"""Records in memory."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepwatch._runfile import format as fmt
from stepwatch._runfile.columns import Flags, Ints, Table

UNRECORDED = 0xFFFF  # the node of a stretch whose records are lost

_WIDTHS = dict(fmt.COLUMNS)
_FIRST_PLANES = dict(zip(_WIDTHS, itertools.accumulate(_WIDTHS.values(), initial=0), strict=False))
_HIGH_TRACK = 1 << _FIRST_PLANES["track"] + 1


@dataclass(frozen=True)
class Records(Table):
    time: Ints
    value: Ints
    subject: NDArray[np.uint32]
    node: NDArray[np.uint16]
    track: NDArray[np.uint16]
    op: NDArray[np.uint8]

    @classmethod
    def move(cls, time: int, node: int) -> Records:
        """Returns one record that only puts a thread in a phase."""
        columns = zip((time, 0, 0, node, 0, 0), ("i8", "i8", "u4", "u2", "u2", "u1"), strict=True)
        return cls(*(np.array([value], code) for value, code in columns))

    def of(self, *ops: int) -> Records:
        return self[self.are(*ops)] if len(self) else self

    def are(self, *ops: int) -> Flags:
        found: Flags = self.op == int(ops[0])
        for op in ops[1:]:
            found |= self.op == int(op)
        return found


class PackedRows:
    """One chunk's records, as `format.pack_rows` made them. Raises ValueError if they are bad."""

    def __init__(self, packed: bytes, count: int) -> None:
        (mask,), at = fmt.PLANE_MASK.unpack_from(packed), fmt.PLANE_MASK.size
        if count > fmt.MAX_CHUNK_BYTES // fmt.RECORD_BYTES:
            raise ValueError("too many records for one chunk")
        if len(packed) != at + mask.bit_count() * count:
            raise ValueError("the planes don't match the count")
        self.count, self.mask, self.planes = count, mask, dict[int, bytes]()
        for plane in _planes_in(mask):
            self.planes[plane], at = packed[at : at + count], at + count
        if mask & _HIGH_TRACK and _column([self], "track", mask).max(initial=0) > fmt.MAX_TRACKS:
            raise ValueError("too many threads")


@functools.lru_cache(256)
def _planes_in(mask: int) -> list[int]:
    return [plane for plane in range(fmt.RECORD_BYTES) if mask >> plane & 1]


def _column(chunks: Sequence[PackedRows], name: str, mask: int) -> NDArray[Any]:
    """`mask` has the planes that any of the chunks holds."""
    width = _WIDTHS[name]
    raw = np.zeros((sum(one.count for one in chunks), width), np.uint8)
    for byte, plane in enumerate(range(_FIRST_PLANES[name], _FIRST_PLANES[name] + width)):
        if mask >> plane & 1:
            joined = b"".join([one.planes.get(plane) or bytes(one.count) for one in chunks])
            raw[:, byte] = np.frombuffer(joined, np.uint8)
    return raw.view(f"<u{width}").ravel().astype(f"=u{width}", copy=False)


def unpack_rows(chunks: Sequence[PackedRows]) -> Records:
    """Returns the records of some chunks, of which none is empty."""
    mask = functools.reduce(operator.or_, (one.mask for one in chunks))
    columns = {name: _column(chunks, name, mask) for name in _WIDTHS}
    zigzag = columns["time"]
    backwards = np.flatnonzero(zigzag.astype(np.uint8) & 1 > 0)
    zigzag >>= np.uint64(1)
    zigzag[backwards] = ~zigzag[backwards]
    deltas = zigzag.view(np.int64)
    if len(chunks) > 1:  # each chunk's times count from zero
        firsts = np.cumsum([0, *(one.count for one in chunks[:-1])])
        deltas[firsts[1:]] -= np.add.reduceat(deltas, firsts)[:-1]
    columns["time"] = np.cumsum(deltas)
    columns["value"] = columns["value"].view(np.int64)
    return Records(**columns)
