"""Reads one thread's records into its step table, a piece at a time.

Where a piece ends depends on the file's chunks alone, and not on when they are read. So a run
that is followed live and one that is read whole give the same table.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from stepwatch._analysis.events.lookups import LOST, names_of
from stepwatch._analysis.events.phase_tree import PhaseTree
from stepwatch._analysis.events.timeline import Timeline, without
from stepwatch._analysis.loop import sizes
from stepwatch._analysis.loop.finder import Known, LoopFinder
from stepwatch._analysis.loop.rules import Reason
from stepwatch._analysis.loop.skipped import Skipped
from stepwatch._analysis.table import compaction
from stepwatch._analysis.table.node_times import NodeTimes
from stepwatch._analysis.table.piece import Carried, PieceMaker
from stepwatch._analysis.table.silences import Place, Silences, silences
from stepwatch._analysis.table.step_table import StepTable
from stepwatch._runfile import ops, phases
from stepwatch._runfile.reader import ProcessFile
from stepwatch._runfile.records import UNRECORDED, Records

PIECE_RECORDS = 1 << 15
BLOCK_PIECES = 256  # are joined as it goes, so that later pieces reuse their memory
_MOST_RECORDS = 1 << 20  # this many are settled even if they hold no step
_MOST_SAMPLES_OF_A_WORKER = 40_000
_UNSETTLED_ROWS = 3  # later records may still change the last few
_CONTEXT_ROWS = 24  # settled steps that the rules still see
DEVICE_PATIENCE_NS = 10 * 10**9
_COUNTED = (ops.PASS, ops.BATCH, ops.BACKWARD, ops.UPDATE, ops.STEP_BATCH, ops.COLLECTIVE)

OnPiece = Callable[[int, Timeline, range], None]  # a track, and its booked positions


@dataclass(frozen=True)
class Thread:
    track: int
    table: StepTable
    basis: Mapping[str, Reason]
    loaders: frozenset[int]
    skipped: Skipped
    silences: Silences
    last_phase: str | None  # the last that it was seen in, even if an exception has left it
    last_input: float  # the size of the last model call's input, over the largest earlier one's
    device_known_until: int | None  # the last edge whose time on a device has been recorded
    collectives: int  # that it has issued
    backward_passes: int
    batches_a_pass: float | None  # over all loaders


@dataclass(frozen=True)
class _Settled:
    """All that reading on needs to know of the records before the cut."""

    cut: int = 0  # a position in the records that are kept
    cut_time: int | None = None
    known: Known = field(default_factory=Known)
    carried: Carried = field(default_factory=Carried)
    longest_ns: Mapping[Place, int] = field(default_factory=dict)


class ThreadReader:
    """With `is_bounded`, old rows are merged, so that memory stays flat."""

    def __init__(self, file: ProcessFile, track: int, is_bounded: bool) -> None:
        self._file, self._track, self._is_bounded = file, track, is_bounded
        self._tree, self._settled = PhaseTree(), _Settled()
        self._records, self._backdated = [Records.move(file.start, 0)], list[Records]()
        self._pieces: list[StepTable] = []
        self._blocks = 0  # how many of the first pieces are joined ones
        self._until_next_try = PIECE_RECORDS
        self._device_known_until: int | None = None
        self.on_piece: OnPiece | None = None
        self.op_counts = dict.fromkeys(_COUNTED, 0)
        self.has_records, self.merges, self._most_rows = False, True, compaction.MOST_ROWS

    def add(self, records: Records) -> None:
        self._records.append(records)
        self._until_next_try -= len(records)
        self.has_records = True
        for op in _COUNTED:
            self.op_counts[op] += int(np.count_nonzero(records.op == op))

    def add_gap(self, time: int) -> None:
        self._records.append(Records.move(time, UNRECORDED))

    def add_backdated(self, records: Records) -> None:
        self._backdated.append(records)
        self._until_next_try -= int(np.count_nonzero(records.op == ops.LINE))  # slow steps' bulk
        if len(lags := records.of(ops.DEVICE_LAG)):
            self._device_known_until = int(lags.time.max(initial=self._device_known_until or 0))

    def settle_if_due(self) -> None:
        """Makes a piece of all but the last few steps, for good."""
        if self._until_next_try > 0:
            return
        timeline, loop = self._read(has_ended=False)
        starts, first = loop.steps.start, self._settled.cut
        rows = len(starts) - _UNSETTLED_ROWS
        if self._device_known_until is not None:  # a device's times come late
            known = max(self._device_known_until, self._file.until - DEVICE_PATIENCE_NS)
            rows = min(rows, int(np.searchsorted(timeline.host_time[starts], known)) - 1)
        if rows > 0 and starts[rows] > first:
            cut, context = int(starts[rows]), int(starts[max(0, rows - _CONTEXT_ROWS)])
        elif timeline.last - first >= (2 if self._file.role == "worker" else _MOST_RECORDS):
            cut = context = timeline.last - 1
        else:
            waiting = timeline.last - first + len(self._backdated[0])
            self._until_next_try = min(waiting, _MOST_RECORDS // 2)
            return
        piece, settled, _ = self._piece(timeline, loop, cut)
        self._pieces.append(dataclasses.replace(piece, steps=piece.steps.lean()))
        if self._is_bounded:
            self._pieces = [compaction.compacted(StepTable.concat(self._pieces))]
        else:
            self._shrink()
        backdated, host_time = self._backdated[0], timeline.host_time
        is_context = backdated.are(ops.DEVICE_LAG, ops.SKIPPED, ops.OUTER_LOOP)
        is_context &= backdated.time >= host_time[context]
        self._backdated = [backdated[is_context | (backdated.time > host_time[cut])]]
        self._records = [kept := self._records[0][np.arange(context, timeline.last)]]
        # A step may start at the last update of the one before, which would open a false round.
        if context < cut and kept.op[0] == ops.UPDATE:
            kept.op[0] = ops.MOVE
        self._settled = dataclasses.replace(settled, cut=cut - context)
        self._until_next_try = PIECE_RECORDS

    def _shrink(self) -> None:
        """Keeps the pieces' rows, samples and number within bounds."""
        has_many_rows = self.merges and sum(map(len, self._pieces)) > self._most_rows
        most = _MOST_SAMPLES_OF_A_WORKER if self._file.role == "worker" else compaction.MOST_ROWS
        samples = sum(len(one.samples) + len(one.samples_ahead) for one in self._pieces)
        if has_many_rows or samples > most:
            table = StepTable.concat(self._pieces)
            self._pieces, self._blocks = [], 1  # so that they are freed
            if has_many_rows:
                table = compaction.merged(table)
                self._most_rows = max(compaction.MOST_ROWS, 3 * len(table) // 2)
            self._pieces = [table.with_samples(at_most=most // 2)]
        elif len(self._pieces) - self._blocks >= BLOCK_PIECES:
            self._pieces[self._blocks :] = [StepTable.concat(self._pieces[self._blocks :])]
            self._blocks += 1

    def thread(self) -> Thread:
        """Returns what is known so far. The rows since the last piece may yet change."""
        timeline, loop = self._read(self._file.has_ended)
        piece, settled, quiet = self._piece(timeline, loop, timeline.last)
        piece = dataclasses.replace(piece, steps=piece.steps.lean())
        return Thread(
            track=self._track,
            table=StepTable.concat([*self._without_leaks(), piece]),
            basis=settled.known.basis,
            loaders=settled.known.loaders,
            skipped=settled.known.skipped,
            silences=quiet,
            last_phase=self._last_phase(timeline),
            last_input=sizes.last_input(loop.events.calls),
            device_known_until=self._device_known_until,
            collectives=self.op_counts[ops.COLLECTIVE],
            backward_passes=self.op_counts[ops.BACKWARD],
            batches_a_pass=self.op_counts[ops.BATCH] / opened
            if (opened := self.op_counts[ops.PASS])
            else None,
        )

    def _last_phase(self, timeline: Timeline) -> str | None:
        """Returns the last phase in the records, or the validation that was found around it."""
        last = slice(-2, -12, -1)
        recorded = self._tree.translate(self._file, timeline.records.node[last])
        for node, booked in zip(recorded.tolist(), timeline.node[last].tolist(), strict=True):
            if path := self._tree.paths[node]:
                is_validating = self._tree.inside(phases.VALIDATION)[booked]
                return phases.VALIDATION if is_validating else phases.booked_phase(path)
        return None

    def _read(self, has_ended: bool) -> tuple[Timeline, LoopFinder]:
        self._backdated = [Records.concat(self._backdated)]
        records = Records.concat([*self._records, Records.move(self._file.until, 0)])
        self._records = [records[:-1]]
        timeline = Timeline(self._file, self._tree, records, self._backdated[0])
        if (time := self._settled.cut_time) is not None:  # so that no nanosecond is lost at the cut
            timeline.pin(self._settled.cut, time)
        return timeline, LoopFinder(self._file, timeline, self._settled.known, has_ended)

    def _piece(
        self, timeline: Timeline, loop: LoopFinder, last: int
    ) -> tuple[StepTable, _Settled, Silences]:
        before, backdated = self._settled, self._backdated[0]
        positions = range(before.cut, last)
        if last < timeline.last:
            backdated = backdated[backdated.time <= timeline.host_time[last]]
        quiet = silences(timeline, loop, positions, before.longest_ns)
        maker = PieceMaker(self._file, timeline, loop, positions, backdated, before.carried)
        if self.on_piece:
            self.on_piece(self._track, timeline, positions)
        settled = _Settled(
            last, int(timeline.time[last]), loop.known, maker.carried, quiet.longest_ns
        )
        return maker.table, settled, quiet

    def _without_leaks(self) -> list[StepTable]:
        """A phase that was never ended may have been open in pieces that are settled by now."""
        pieces, tree = list(self._pieces), self._tree
        for subject in sorted(set(self._backdated[0].of(ops.LEAK).subject.tolist())):
            name = names_of(self._file).get(subject & 0xFFFF, LOST)
            for at in reversed(range(len(pieces))):
                cells = pieces[at].times.cells()
                cells = cells[np.lexsort((cells.node, cells.row))]
                since = int(np.flatnonzero(~tree.holding(name)[cells.node]).max(initial=-1)) + 1
                cells.node[since:] = tree.changed(cells.node[since:], without(name))
                pieces[at] = dataclasses.replace(pieces[at], times=NodeTimes.of(cells))
                if since:
                    break
        return pieces
