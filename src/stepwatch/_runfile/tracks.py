"""Records in memory: for each thread a column of times, one of phases, and sparse marks."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepwatch._runfile import format as fmt
from stepwatch._runfile import ops

Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]
Columns = dict[str, NDArray[Any]]

UNRECORDED = 0xFFFF  # the node of a stretch whose records are lost


@dataclass(frozen=True)
class Marks:
    """The records of one op, in order. `index` points into the track."""

    index: Ints
    subject: NDArray[np.uint32]
    value: Ints

    def __len__(self) -> int:
        return len(self.index)

    def where(self, keep: Flags) -> Marks:
        if keep.all():
            return self
        return Marks(self.index[keep], self.subject[keep], self.value[keep])


NO_MARKS = Marks(np.zeros(0, np.int64), np.zeros(0, np.uint32), np.zeros(0, np.int64))


@dataclass(frozen=True)
class Track:
    """From `time[i]` to `time[i + 1]` the thread was in the phase `node[i]`."""

    time: Ints
    node: NDArray[np.uint16]
    marks: dict[int, Marks]

    def of(self, op: int) -> Marks:
        return self.marks.get(op, NO_MARKS)


class TrackBuilder:
    """Grows in byte arrays, so that a long run is never held twice."""

    def __init__(self) -> None:
        self._time = bytearray()
        self._node = bytearray()
        self._marks: dict[int, list[bytearray]] = defaultdict(
            lambda: [bytearray(), bytearray(), bytearray()]
        )

    def move(self, time: int, node: int) -> None:
        self._time += np.int64(time).tobytes()
        self._node += np.uint16(node).tobytes()

    def extend(self, columns: Columns) -> None:
        offset = len(self._time) // 8
        self._time += columns["time"].tobytes()
        self._node += columns["node"].tobytes()
        for op in np.flatnonzero(np.bincount(columns["op"])).tolist():
            if op != ops.MOVE:
                at = np.flatnonzero(columns["op"] == op).astype(np.int64)
                index, subject, value = self._marks[op]
                index += (at + offset).tobytes()
                subject += columns["subject"][at].tobytes()
                value += columns["value"][at].tobytes()

    def build(self) -> Track:
        marks = {
            op: Marks(
                np.frombuffer(index, np.int64),
                np.frombuffer(subject, np.uint32),
                np.frombuffer(value, np.int64),
            )
            for op, (index, subject, value) in self._marks.items()
        }
        time, node = np.frombuffer(self._time, np.int64), np.frombuffer(self._node, np.uint16)
        return Track(time, node, marks)


def unpack_rows(packed: bytes, count: int) -> Columns:
    """The inverse of `format.pack_rows`. Raises ValueError if the sizes disagree."""
    (mask,) = fmt.PLANE_MASK.unpack_from(packed)
    if count > fmt.MAX_CHUNK_BYTES // fmt.RECORD_BYTES:
        raise ValueError("too many records for one chunk")
    body = np.frombuffer(packed, np.uint8, offset=fmt.PLANE_MASK.size)
    planes = iter(body.reshape(mask.bit_count(), count))
    columns: Columns = {}
    for name, width in fmt.COLUMNS:
        raw = np.zeros((count, width), np.uint8)
        for byte in range(width):
            if mask & 1:
                raw[:, byte] = next(planes)
            mask >>= 1
        columns[name] = raw.view(f"<u{width}").ravel().astype(f"=u{width}", copy=False)
    if count and columns["track"].max() > fmt.MAX_TRACKS:
        raise ValueError("too many threads")
    zigzag, one = columns["time"], np.uint64(1)
    columns["time"] = np.cumsum((zigzag >> one).view(np.int64) ^ -(zigzag & one).view(np.int64))
    columns["value"] = columns["value"].view(np.int64)
    return columns
