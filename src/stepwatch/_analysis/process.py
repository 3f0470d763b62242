"""One process of a job: its file, its threads' step tables and its counters."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from stepwatch._analysis.events import backdated
from stepwatch._analysis.events.backdated import BatchesMade, Counter, Readings
from stepwatch._analysis.events.lookups import JobPlan, names_of, plan_of
from stepwatch._analysis.events.positions import distinct, first_of_each, last_of_each
from stepwatch._analysis.table.epochs import Series, series_of
from stepwatch._analysis.table.step_table import StepTable
from stepwatch._analysis.table.thread_reader import OnPiece, Thread, ThreadReader
from stepwatch._runfile import format as fmt
from stepwatch._runfile import notes, ops
from stepwatch._runfile.reader import BatchEnd, FileReader, Gap, ProcessFile
from stepwatch._runfile.records import Records

_RECENT_READINGS, _TREND_READINGS = 80, 256
_JOINED_READINGS, _MOST_READINGS = 256, 500_000  # batches, and rows
_MOST_SAMPLES, _FEWEST = 400_000, 48  # of all workers; and of these or readings, for each
_OTHER_BATCHES = 64  # one in so many
_LARGEST_KEPT_BLOCK = 8 << 20
_MOST_FOLLOWED_BYTES = 200_000_000  # of files; their tables take some three times that
_BYTES_A_READER = 300_000  # of a file, for the records that its reader has yet to settle


@dataclass(frozen=True)
class Process:
    file: ProcessFile
    thread: Thread  # the one that learns; failing that, the one that loads
    other_threads: list[Thread]
    readings: Readings
    batches_made: BatchesMade  # by a loader's worker; of a long run, not all of them
    batch_count: int
    learnt_at: int  # the last backward pass or update of any thread

    @property
    def table(self) -> StepTable:
        return self.thread.table

    @cached_property
    def plan(self) -> JobPlan:
        return plan_of(self.file)

    @cached_property
    def loop_source(self) -> notes.LoopSource:
        return self.file.note(notes.LoopSource)

    @cached_property
    def settings(self) -> notes.Settings:
        return self.file.note(notes.Settings)

    @cached_property
    def rounds(self) -> list[notes.InspectedRound]:
        return list(self.file.note(notes.InspectedRounds).values())

    @cached_property
    def device_name(self) -> str | None:
        return self.file.note(notes.Device).name

    @property
    def worker_number(self) -> int:
        return self.file.note(notes.Process).worker or 0

    @cached_property
    def follows_a_device(self) -> bool:
        """With events. A device that is waited for at each edge shows no more than a CPU."""
        device = self.file.note(notes.Device)
        return bool(device.name) and not device.exact

    @cached_property
    def waiting_sites(self) -> list[int]:
        """The sampled lines at which the host only waits for its device."""
        return [*map(int, self.file.note(notes.DeviceWaits))] if self.follows_a_device else []

    @cached_property
    def series(self) -> list[Series]:
        return series_of(self.table, names_of(self.file))

    @property
    def wall_s(self) -> float:
        return sum(self.table.times.totals().values()) / 1e9

    @property
    def cores(self) -> float | None:
        # A script may narrow its own affinity after it has started.
        return self.settings.cores or self.file.note(notes.Process).cores

    @cached_property
    def loader(self) -> notes.Loader:
        """The settings of the training loader, as far as they are known."""
        loaders = self.file.notes(notes.Loader)
        declared = next((one for one in loaders if one.declared), notes.Loader())
        return next((one for one in loaders if one.number in self.thread.loaders), declared)

    def readings_of(self, counter: Counter) -> Readings:
        return self.readings[self.readings.counter == counter]

    def highest(self, counter: Counter) -> int:
        return int(self.readings_of(counter).value.max(initial=0))

    def as_one_of(self, workers: int, trainer: StepTable | None) -> Process:
        """Returns a worker that takes no more than its share of a report's memory.

        Of its batches for the trainer's merged rows, the slow ones stay, and a few others.
        """
        made = self.batches_made
        if len(made) and trainer and (is_merged := trainer.steps.is_merged).any():
            # A batch is made a few steps before the one that takes it.
            row = np.searchsorted(trainer.steps.host_start[1:], made.end, "right")
            is_kept = ~is_merged[row] | ~is_merged[np.minimum(row + 1, len(trainer) - 1)]
            is_kept[::_OTHER_BATCHES] = True
            made = made[is_kept | made.are_slow()]
        table = self.table.with_samples(at_most=max(_FEWEST, _MOST_SAMPLES // workers))
        return dataclasses.replace(
            self,
            thread=dataclasses.replace(self.thread, table=table),
            readings=_fewer(self.readings, max(_FEWEST, _MOST_READINGS // workers)),
            batches_made=made,
        )


class ProcessReader:
    """Reads what is new in a file. A live one keeps flat memory, and minds one thread alone."""

    def __init__(
        self,
        path: str,
        *,
        is_live: bool = False,
        merges: bool = True,
        on_piece: OnPiece | None = None,
    ) -> None:
        if not is_live:  # a live one may be in the job, whose allocator is left alone
            _keep_freed_memory()
        self._reader, self._is_live = FileReader(path), is_live
        self.file = self._reader.file
        self._threads: dict[int, ThreadReader] = {}
        self._first_gap: int | None = None
        self._readings: list[Readings] = []
        self._batches_made: list[BatchesMade] = []
        self._on_piece, self._merges, self._learnt_at = on_piece, merges, 0

    def catch_up(self) -> None:
        """Takes in what is new, without making a table of it."""
        for found in self._reader.read():
            if isinstance(found, Gap):
                self._first_gap = found.time if self._first_gap is None else self._first_gap
                for thread in self._threads.values():
                    thread.add_gap(found.time)
            elif isinstance(found, BatchEnd):
                for thread in self._threads.values():
                    thread.settle_if_due()
            else:
                self._take(found)

    def read(self) -> Process:
        self.catch_up()
        track, readings = self._training_track(), Readings.concat(self._readings)
        self._readings = [_thinned(readings) if self._is_live else readings]
        others = [] if self._is_live else [t for n, t in self._threads.items() if n != track]
        self._batches_made = [made := BatchesMade.concat(self._batches_made)]
        return Process(
            self.file,
            self._thread(track).thread(),
            [other.thread() for other in others],
            readings,
            made,
            len(made),
            self._learnt_at,
        )

    def _take(self, records: Records) -> None:
        is_late = records.track == fmt.BACKDATED
        late, timely = records[is_late], records[~is_late]
        for track in distinct(timely.track).tolist():
            self._thread(track).add(timely[timely.track == track])
        learning = timely.time[timely.are(ops.BACKWARD, ops.UPDATE)]
        self._learnt_at = int(learning.max(initial=self._learnt_at))
        self._readings.append(backdated.readings(late))
        if len(self._readings) > _JOINED_READINGS and not self._is_live:
            most = _MOST_READINGS // (16 if self.file.role == "worker" else 1)
            self._readings = [_fewer(Readings.concat(self._readings), most)]
        if "worker" in (self.file.meta.get("role"), self.file.role):
            self._batches_made.append(backdated.batches_made(late))
        about = backdated.track_of(late)
        about[about == 0] = self._training_track()
        for track in distinct(about[about > 0]).tolist():
            if track in self._threads or track == 1:
                self._thread(track).add_backdated(late[about == track])

    def _thread(self, track: int) -> ThreadReader:
        if track not in self._threads:
            thread = self._threads[track] = ThreadReader(self.file, track, self._is_live)
            thread.on_piece, thread.merges = self._on_piece, self._merges
            if self._first_gap is not None:
                thread.add_gap(self._first_gap)
        return self._threads[track]

    def _training_track(self) -> int:
        def claim(track: int) -> tuple[int, ...]:
            counts = self._threads[track].op_counts
            learning = counts[ops.BACKWARD] + counts[ops.UPDATE]
            return (
                learning > 0,
                counts[ops.STEP_BATCH],
                learning,
                counts[ops.BATCH],
                self._threads[track].has_records,
                -track,
            )

        return max(self._threads, key=claim, default=1)


def _fewer(readings: Readings, most: int) -> Readings:
    """If they are more, returns each counter's lowest and highest in each of some equal times."""
    if len(readings) <= most:
        return readings
    slot = readings.time >> int(np.ptp(readings.time) // (most // 48)).bit_length()
    key = (slot - slot.min()) * 256 + readings.counter
    order = np.lexsort((readings.value, key))
    return readings[np.sort(order[first_of_each(key[order]) | last_of_each(key[order])])]


def _thinned(readings: Readings) -> Readings:
    """Returns the recent ones, and enough of the earlier ones on memory to show its trend."""
    kept = np.arange(len(readings)) >= len(readings) - _RECENT_READINGS
    for counter in (Counter.MEMORY_MIB, Counter.DEVICE_ALLOCATED_BYTES):
        own = np.flatnonzero(readings.counter == counter)
        if len(own) > 2 * _TREND_READINGS:  # evenly in time, since earlier ones are thinned already
            times = readings.time[own]
            own = own[np.searchsorted(times, np.linspace(times[0], times[-1] - 1, _TREND_READINGS))]
        kept[own] = True
    return readings[kept]


@cache
def _keep_freed_memory() -> None:
    """glibc keeps freed memory up to twice the largest block that it has seen freed.

    Otherwise each piece's arrays would be mapped anew, which takes a third of a reader's time.
    """
    np.empty(_LARGEST_KEPT_BLOCK, np.uint8)


def read_process(path: str) -> Process:
    return ProcessReader(path).read()


def read_every_step(path: str) -> Process:
    """As `read_process`, but with no rows merged, however long the run is."""
    return ProcessReader(path, merges=False).read()


ReadProcess = Callable[[str], Process]


@dataclass
class _KeptFile:
    inode: int
    reader: ProcessReader | None  # None for a small file that is complete, such as a worker's
    size: int = 0
    process: Process | None = None  # at that size, if it has been asked for


class Readers:
    """Reads a growing run again and again, each time only what is new in its files.

    Once it has enough to keep in memory, further files are read whole when they are asked for.
    """

    def __init__(self) -> None:
        self._followed: dict[str, _KeptFile] = {}
        self._bytes = 0

    def read(self, path: str) -> Process:
        """As `read_process`."""
        followed = self._follow(path)
        if followed is None:
            return read_process(path)
        if followed.process is None:
            assert followed.reader is not None
            followed.process = followed.reader.read()
        return followed.process

    def catch_up(self, paths: list[str]) -> None:
        for path in paths:
            if path not in self._followed or self._followed[path].reader:
                with contextlib.suppress(fmt.RunFileError):  # it may have only just been made
                    self._follow(path)

    def unread(self, paths: list[str]) -> list[str]:
        return [path for path in paths if path not in self._followed]

    def _follow(self, path: str) -> _KeptFile | None:
        if known := self._followed.pop(path, None):
            self._bytes -= _weight(known)
        if self._bytes > _MOST_FOLLOWED_BYTES:  # by the other files
            return None
        try:
            now = os.stat(path)
        except OSError:
            return None
        if not (known and known.inode == now.st_ino and known.size == now.st_size):
            goes_on = known and known.inode == now.st_ino and known.size < now.st_size
            reader = (goes_on and known and known.reader) or ProcessReader(path)
            reader.catch_up()
            known = _KeptFile(now.st_ino, reader, now.st_size)
            if reader.file.has_ended and now.st_size < _BYTES_A_READER:
                known.reader, known.process = None, reader.read()
        self._followed[path] = known
        self._bytes += _weight(known)
        return known


def _weight(followed: _KeptFile) -> int:
    return followed.size + (_BYTES_A_READER if followed.reader else 0)
