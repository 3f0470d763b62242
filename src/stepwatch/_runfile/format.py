"""The bytes of a run file."""

from __future__ import annotations

import json
import struct
import sys
import zlib
from array import array
from collections.abc import Sequence

from stepwatch._runfile.note_types import Fields, Note
from stepwatch._runfile.secrets import mask_note

RELEASE = "0.2.0"
VERSION = 2
SUFFIX = ".swr"
MAGIC = b"\x89SWR\r\n\x1a\n"
PREAMBLE = struct.Struct("<8sH")

SYNC = b"\xf5SW\x8c"
CHUNK = struct.Struct("<4sBII")  # sync, kind, length, CRC-32 of the kind and the payload
META, NOTES, RECORDS = 1, 2, 3
MAX_CHUNK_BYTES, MAX_JSON_BYTES = 64 << 20, 8 << 20
MAX_DEPTH, MAX_NODES, MAX_NAMES, MAX_TRACKS = 64, 8192, 4096, 1024

# since, until, the recorder's own cost so far, records, records dropped after `until`
RECORDS_HEAD = struct.Struct("<qqqIQ")
PLANE_MASK = struct.Struct("<I")
COLUMNS = (("time", 8), ("value", 8), ("subject", 4), ("node", 2), ("track", 2), ("op", 1))
RECORD_BYTES = sum(width for _, width in COLUMNS)
_ZLIB_HEADER, _LONGEST_STORED_BLOCK = b"\x78\x01", 0xFFFF

BACKDATED = 0  # the track of back-dated records, which belong to no thread
AUTOMATIC = "automatic"  # the kind of a name that an adapter uses
SLOW_STARTUP_S = 10.0  # from here on, start-up is split by line
HANG_AFTER_S = 10.0  # where a run gives no `hang_after`

Row = tuple[int, int, int, int, int, int]


class RunFileError(Exception):
    """A run can't be read. The message is one line that names the cause."""


def checksum(kind: int, payload: bytes) -> int:
    return zlib.crc32(payload, zlib.crc32(bytes([kind])))


def chunk(kind: int, content: bytes, noise: int = 0) -> bytes:
    """The first `noise` bytes are stored as they are: trying to compress noise is slowest."""
    payload = _stored_then_deflated(content, noise) if noise else zlib.compress(content, 1)
    return CHUNK.pack(SYNC, kind, len(payload), checksum(kind, payload)) + payload


def _stored_then_deflated(content: bytes, stored: int) -> bytes:
    """One ordinary zlib stream. Python can't change the level within one, so it is joined here."""
    parts = [_ZLIB_HEADER]
    for start in range(0, stored, _LONGEST_STORED_BLOCK):
        block = content[start : min(stored, start + _LONGEST_STORED_BLOCK)]
        parts += [struct.pack("<BHH", 0, len(block), len(block) ^ 0xFFFF), block]
    rest = zlib.compressobj(1, wbits=-zlib.MAX_WBITS)
    parts += [rest.compress(content[stored:]), rest.flush()]
    return b"".join([*parts, zlib.adler32(content).to_bytes(4, "big")])


def json_chunk(kind: int, content: object) -> bytes:
    """A value that JSON can't hold becomes null: one odd note must not end the recording."""
    text = json.dumps(content, separators=(",", ":"), skipkeys=True, default=_fields_of)
    return chunk(kind, text.encode())


def _fields_of(value: object) -> object:
    return vars(value) if isinstance(value, Fields) else None


def notes_chunk(notes: Sequence[Note]) -> bytes:
    """Returns the notes as a chunk, with secrets masked, or no bytes for no notes."""
    contents = ((one.KIND, vars(one) if isinstance(one, Fields) else one) for one in notes)
    masked = [(kind, mask_note(kind, content)) for kind, content in contents]
    return json_chunk(NOTES, masked) if masked else b""


def pack_rows(rows: Sequence[Row]) -> bytes:
    """Rows as byte planes: the first bytes of a column, then its second bytes, and so on.

    Times become zigzag deltas. Planes of zeros, which most are, are left out, and a mask
    says which are present. The C hot path packs its rows in this format too.
    """
    if not rows:
        return PLANE_MASK.pack(0)
    times, *rest = zip(*rows, strict=True)
    deltas = (now - before for before, now in zip((0, *times), times, strict=False))
    columns = [[(delta << 1) ^ (delta >> 63) for delta in deltas], *rest]
    planes = []
    for column, code, (_, width) in zip(columns, "QqIHHB", COLUMNS, strict=True):
        packed = array(code, column)
        if sys.byteorder == "big":
            packed.byteswap()
        raw = packed.tobytes()
        planes += [raw[byte::width] for byte in range(width)]
    used = [number for number, plane in enumerate(planes) if plane.count(0) < len(rows)]
    return PLANE_MASK.pack(sum(1 << n for n in used)) + b"".join(planes[n] for n in used)
