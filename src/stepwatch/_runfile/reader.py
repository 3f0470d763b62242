"""Reads a run: all that is intact, and an account of what isn't."""

from __future__ import annotations

import contextlib
import json
import os
import struct
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from stepwatch._runfile import folders, notes, secrets
from stepwatch._runfile import format as fmt
from stepwatch._runfile.chunks import Chunks, NewerVersionError
from stepwatch._runfile.note_types import Entries, Note
from stepwatch._runfile.records import PackedRows, Records, unpack_rows

T = TypeVar("T")
N = TypeVar("N", bound=Note)

_REQUIRED_META = {"role": str, "launch": str, "start": int, "unix_time": float, "pid": int}
_LISTED_NOTES = (notes.Warning.KIND, notes.Loader.KIND)
_BATCH_RECORDS, _BATCH_PART = 8192, 16  # at most so many, or that part of the records so far


@dataclass
class ProcessFile:
    """What a process's file holds besides records. Times are nanoseconds on its clock."""

    path: str
    meta: dict[str, Any] = field(default_factory=dict)
    raw_notes: dict[str, list[Any]] = field(default_factory=dict)  # JSON objects, by kind
    start: int = 0
    until: int = 0
    own_cost: int = 0
    dropped: int = 0
    written_at: float = 0.0  # Unix time
    problems: list[str] = field(default_factory=list)

    def note(self, kind: type[N]) -> N:
        """Returns what all the notes of a kind say together, with defaults for the rest."""
        return merged([self], kind)

    def notes(self, kind: type[N]) -> list[N]:
        """Returns each note of a kind whose notes stand alone."""
        return [cast(N, kind.read(one)) for one in self.raw_notes.get(kind.KIND, ())]

    def has(self, kind: type[Note]) -> bool:
        return kind.KIND in self.raw_notes

    def entry(self, kind: type[Entries[T]], key: object) -> T | None:
        """Returns one entry of a table, without reading the others."""
        table, text = self.raw_notes.get(kind.KIND, [{}])[0], str(key)
        return kind.read({text: table[text]})[text] if text in table else None

    @property
    def rank(self) -> int:
        return (
            (self.meta.get("rank") or 0)
            if (rank := self.note(notes.Process).rank) is None
            else rank
        )

    @property
    def ranks(self) -> int | None:
        """How many the job has, if that is known."""
        return self.note(notes.Process).ranks or self.meta.get("ranks") or None

    @property
    def role(self) -> str:
        if self.note(notes.Process).worker is not None:
            return "worker"
        return "launcher" if self.meta.get("role") == "launcher" else "process"

    @property
    def was_replaced(self) -> bool:
        """By `exec`: the process went on as another program."""
        return self.note(notes.Process).replaced

    @property
    def has_ended(self) -> bool:
        return self.has(notes.End) or self.note(notes.Process).left or self.was_replaced

    @property
    def unix_until(self) -> float:
        return self.unix_time_of(self.until)

    def unix_time_of(self, time: int) -> float:
        return float(self.meta.get("unix_time", 0.0)) + (time - self.start) / 1e9


def merged(files: Iterable[ProcessFile], kind: type[N]) -> N:
    """Returns what several files note of a kind. A later file's word wins."""
    found = (note for file in files for note in file.raw_notes.get(kind.KIND, ()))
    return cast(N, kind.read({key: value for note in found for key, value in note.items()}))


class RunFiles:
    """A run's folder, or one file of it. Files are read one at a time: there may be thousands."""

    def __init__(self, path: str | None) -> None:
        """Without a path, there are no files."""
        self._given = path
        is_single = path is not None and os.path.isfile(path)
        self.paths = [] if path is None else [path] if is_single else folders.files_of(path)
        self.folder = os.path.abspath(os.path.dirname(path) if is_single else path) if path else ""
        self.problems: list[str] = []

    def read_each(self, read: Callable[[str], T]) -> Iterator[T]:
        """Yields what `read` makes of each file. Raises `RunFileError` if none can be read."""
        self.problems = []
        for path in self.paths:
            try:
                result = read(path)
            except NewerVersionError:
                raise
            except fmt.RunFileError as error:
                self.problems.append(str(error))
            else:
                yield result
                del result  # it may be large
        if self._given is not None and len(self.problems) == len(self.paths):
            empty = f"{self._given} holds no run: it has no {fmt.SUFFIX} file"
            raise fmt.RunFileError(self.problems[0] if self.problems else empty)


@dataclass(frozen=True)
class Gap:
    """The records from this time on are lost."""

    time: int


class BatchEnd:
    """Every reader of the file comes here, with the same records and notes so far."""


Found = Records | Gap | BatchEnd


class FileReader:
    """Reads a file that may still be growing. `file` holds what it has said so far."""

    def __init__(self, path: str) -> None:
        self.file = ProcessFile(path)
        self._chunks = Chunks(path)
        self._has_begun = False
        self._packed: list[PackedRows] = []
        self._records = self._batch_began = 0

    def read(self) -> Iterator[Found]:
        """Yields what was appended since the last call, a batch of chunks at a time.

        A day has 170,000 chunks, which may hold a dozen records each. Where a batch ends depends
        on the file alone, but a gap or the end of what is written may split its records.
        """
        for kind, content in self._chunks:
            try:
                found = self._take(kind, content)
            except (ValueError, TypeError, KeyError, AttributeError, RecursionError, struct.error):
                self._chunks.damaged += len(content)
            else:
                yield from found
        yield from self._unpacked()
        if not self._has_begun:
            raise fmt.RunFileError(f"{self.file.path} is cut short before its first chunk")
        self.file.problems = list(self._problems())
        with contextlib.suppress(OSError):
            self.file.written_at = os.path.getmtime(self.file.path)

    def _problems(self) -> Iterator[str]:
        name, chunks = os.path.basename(self.file.path), self._chunks
        if chunks.damaged:
            yield f"{name} is damaged: {chunks.damaged:,} bytes were skipped"
        if chunks.torn:
            yield f"{name} is cut short: its last {chunks.torn:,} bytes are torn"
        if dropped := self.file.dropped:
            yield f"{dropped:,} records were dropped: they came faster than the disk took them"

    def _take(self, kind: int, content: bytes) -> list[Found]:
        if kind == fmt.META:
            self._take_meta(json.loads(content))
        elif kind == fmt.NOTES:
            self._take_notes(json.loads(content))
        return self._take_records(content) if kind == fmt.RECORDS else []

    def _take_meta(self, meta: dict[str, Any]) -> None:
        if not all(isinstance(meta[key], kind) for key, kind in _REQUIRED_META.items()):
            raise ValueError("bad metadata")
        if not meta.get("masked") and " " in (name := str(meta.get("name"))):
            meta["name"] = secrets.mask(name)  # it may have been taken from a line for `sh -c`
        self.file.meta = meta
        self._start_at(meta["start"])

    def _take_notes(self, pairs: list[tuple[str, Any]]) -> None:
        for kind, note in pairs:
            if not self.file.meta.get("masked"):
                note = secrets.mask_note(kind, dict(note))
            kept = self.file.raw_notes.setdefault(kind, [])
            if kept and kind not in _LISTED_NOTES:
                kept[0].update(note)
            else:
                kept.append(dict(note))

    def _start_at(self, time: int) -> None:
        if not self._has_begun:
            self._has_begun = True
            self.file.start = self.file.until = time

    def _take_records(self, content: bytes) -> list[Found]:
        since, until, own_cost, count, dropped = fmt.RECORDS_HEAD.unpack_from(content)
        packed, file = PackedRows(content[fmt.RECORDS_HEAD.size :], count), self.file
        self._start_at(since)
        found: list[Found] = []
        if since > file.until:
            found += *self._unpacked(), Gap(file.until)
        file.until, file.own_cost = max(until, file.until), own_cost
        file.dropped += dropped
        self._packed += [packed] * bool(count)
        self._records += count
        if self._records - self._batch_began >= min(_BATCH_RECORDS, self._records // _BATCH_PART):
            self._batch_began = self._records
            found += *self._unpacked(), BatchEnd()
        return found

    def _unpacked(self) -> list[Records]:
        packed, self._packed = self._packed, []
        return [unpack_rows(packed)] if packed else []
