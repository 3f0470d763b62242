"""Reads a run: all that is intact, and an account of what isn't."""

from __future__ import annotations

import json
import os
import struct
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stepwatch._runfile import folders
from stepwatch._runfile import format as fmt
from stepwatch._runfile.chunks import Chunks, NewerVersionError
from stepwatch._runfile.tracks import UNRECORDED, Track, TrackBuilder, unpack_rows

_REQUIRED_META = {"role": str, "launch": str, "start": int, "unix_time": float, "pid": int}


@dataclass
class ProcessFile:
    """One process's file. Times are nanoseconds on that process's clock."""

    path: str
    meta: dict[str, Any] = field(default_factory=dict)
    notes: dict[str, list[Any]] = field(default_factory=dict)
    tracks: dict[int, Track] = field(default_factory=dict)
    start: int = 0
    until: int = 0
    own_cost: int = 0
    dropped: int = 0
    problems: list[str] = field(default_factory=list)

    def merged(self, kind: str) -> dict[str, Any]:
        """All notes of a kind as one; later keys win."""
        return {key: value for note in self.notes.get(kind, []) for key, value in note.items()}

    @property
    def unix_until(self) -> float:
        return float(self.meta.get("unix_time", 0.0)) + (self.until - self.start) / 1e9


@dataclass
class RunFiles:
    folder: str
    processes: list[ProcessFile]
    problems: list[str]


def read_run(path: str) -> RunFiles:
    """Reads a run's folder, or one file of it."""
    single = os.path.isfile(path)
    paths = [path] if single else folders.files_of(path)
    processes, failures = [], []
    for file_path in paths:
        try:
            processes.append(read_process(file_path))
        except NewerVersionError:
            raise
        except fmt.RunFileError as error:
            failures.append(str(error))
    if not processes:
        cause = failures[0] if failures else f"{path} holds no run: it has no {fmt.SUFFIX} file"
        raise fmt.RunFileError(cause)
    folder = os.path.abspath(os.path.dirname(path) if single else path)
    return RunFiles(folder, processes, failures)


def read_process(path: str) -> ProcessFile:
    reader, chunks = _ProcessReader(path), Chunks(path)
    for kind, content in chunks:
        try:
            reader.take(kind, content)
        except (ValueError, TypeError, KeyError, RecursionError, struct.error):
            chunks.damaged += len(content)
    process = reader.finish()
    name = os.path.basename(path)
    if chunks.damaged:
        process.problems.append(f"{name} is damaged: {chunks.damaged:,} bytes were skipped")
    if chunks.torn:
        process.problems.append(f"{name} is cut short: its last {chunks.torn:,} bytes are torn")
    if process.dropped:
        process.problems.append(
            f"{process.dropped:,} records were dropped: they came faster than the disk took them"
        )
    return process


class _ProcessReader:
    def __init__(self, path: str) -> None:
        self._file = ProcessFile(path)
        self._builders: dict[int, TrackBuilder] = {}
        self._started = False
        self._first_gap: int | None = None
        self._notes: dict[str, list[Any]] = defaultdict(list)

    def take(self, kind: int, content: bytes) -> None:
        if kind == fmt.META:
            meta = json.loads(content)
            if not all(isinstance(meta[key], type_) for key, type_ in _REQUIRED_META.items()):
                raise ValueError("bad metadata")
            self._file.meta = meta
            self._start_at(meta["start"])
        elif kind == fmt.NOTES:
            for note_kind, note in json.loads(content):
                self._notes[note_kind].append(dict(note))
        elif kind == fmt.RECORDS:
            self._take_records(content)

    def _start_at(self, time: int) -> None:
        if not self._started:
            self._started = True
            self._file.start = self._file.until = time

    def _take_records(self, content: bytes) -> None:
        since, until, own_cost, count, dropped = fmt.RECORDS_HEAD.unpack_from(content)
        columns = unpack_rows(content[fmt.RECORDS_HEAD.size :], count)
        self._start_at(since)
        if since > self._file.until:
            self._mark_gap(self._file.until)
        tracks = np.flatnonzero(np.bincount(columns["track"])).tolist()
        for track in tracks:
            own = columns["track"] == track if len(tracks) > 1 else slice(None)
            self._builder(track).extend({name: column[own] for name, column in columns.items()})
        self._file.until = max(until, self._file.until)
        self._file.own_cost = own_cost
        self._file.dropped += dropped

    def _mark_gap(self, time: int) -> None:
        if self._first_gap is None:
            self._first_gap = time
        for builder in self._builders.values():
            builder.move(time, UNRECORDED)

    def _builder(self, track: int) -> TrackBuilder:
        if track not in self._builders:
            builder = self._builders[track] = TrackBuilder()
            builder.move(self._file.start, 0)
            if self._first_gap is not None:
                builder.move(self._first_gap, UNRECORDED)
        return self._builders[track]

    def finish(self) -> ProcessFile:
        if not self._started:
            raise fmt.RunFileError(f"{self._file.path} is cut short before its first chunk")
        if not self._builders.keys() - {fmt.ASIDE}:
            self._builder(1)  # a process that marked nothing still spent its time
        for number, builder in self._builders.items():
            builder.move(self._file.until, 0)
            track = self._file.tracks[number] = builder.build()
            if number != fmt.ASIDE:
                np.maximum.accumulate(track.time, out=track.time)
        self._file.notes = dict(self._notes)
        return self._file
