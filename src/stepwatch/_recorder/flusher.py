"""The background thread, which takes the samples and moves the buffer to the run file."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _thread
import contextlib
import time
from collections import deque
from collections.abc import Callable

from stepwatch._recorder import gil, names, origin, usage
from stepwatch._recorder.collector import Pauses
from stepwatch._recorder.hot import OFF, ON, Core, Probe, Span, core
from stepwatch._recorder.idleness import Idleness
from stepwatch._recorder.line_sampler import LineSampler
from stepwatch._recorder.stacks import Stacks
from stepwatch._runfile import format as fmt
from stepwatch._runfile.note_types import Note
from stepwatch._runfile.notes import Process, Tree
from stepwatch._runfile.writer import Writer

INTERVAL_S = 0.5
EXIT_PATIENCE_S = 3.0
_BRIEF_FAILURE_S, _RETRY_AT_EXIT_S = 2.0, 0.1
_WARN_AFTER_S = 10.0  # of failing writes
_MAX_WAITING_NOTES = 10_000


def start_thread(target: Callable[[], None]) -> None:
    """A thread that `threading.enumerate` doesn't list, and that takes none of the signals."""

    def run() -> None:
        if hasattr(_signal, "pthread_sigmask"):
            _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
        target()

    _thread.start_new_thread(run, ())


class Flusher:
    """Unless it is `eager`, it writes nothing until the process trains or loads data."""

    def __init__(
        self,
        writer: Writer,
        eager: bool,
        on_fault: Callable[[Exception], None],
        on_failing_writes: Callable[[OSError], None],
    ) -> None:
        self.eager = eager
        self.notes: deque[Note] = deque(maxlen=_MAX_WAITING_NOTES)
        self.periodic_tasks: list[Callable[[], None]] = []
        self.name_notes: list[Callable[[], list[Note]]] = []  # notes that records refer to
        self.started = False
        self.idleness = Idleness()
        self.writer = writer
        self._on_fault, self._on_failing_writes = on_fault, on_failing_writes
        self._written_at = time.monotonic()
        self._since: int = writer.meta["start"]
        self._rounds = self._records = self._record_cost = self._thread_cost = self._thread_ns = 0
        self._tree_size = (0, 1)
        self._tree_repeats = 0
        self._stacks, self.lines, self._pauses = Stacks(), LineSampler(), Pauses()
        self._stopping = self._abandoned = False
        self._flushing = _thread.allocate_lock()
        self._alarm = _thread.allocate_lock()
        self._running = _thread.allocate_lock()

    def start(self) -> None:
        self.started = True
        self._running.acquire()
        gil.restore_interval_in_children()
        start_thread(self._run)
        self._pauses.start()

    def take_last_samples(self) -> None:
        if self.started:
            self._pauses.record()
            usage.record()

    def hurry(self) -> None:
        with contextlib.suppress(RuntimeError):  # the alarm has rung already
            self._alarm.release()

    def write_now(self) -> None:
        """For a process that is about to be killed. It waits a moment at most."""
        deadline, target = time.monotonic() + 1.0, self._rounds + 2
        is_writing = self._running.locked() and self._has_cause_to_write()
        while is_writing and self._rounds < target and time.monotonic() < deadline:
            self.hurry()
            time.sleep(0.002)

    def stop(self) -> bool:
        """Writes what is left. False if the disk didn't take it in time."""
        self._stopping = True
        self._pauses.stop()
        if not self.started:
            return True
        self.hurry()
        self._abandoned = not self._running.acquire(timeout=EXIT_PATIENCE_S)
        return not self._abandoned

    def _run(self) -> None:
        try:
            self._record_cost = _cost_of_a_record()
            if self.writer.meta["role"] != "worker":
                self.notes.append(Process.read({"cores": usage.cores(), **origin.describe()}))
            last_round = False
            while not last_round:
                self._rest()
                last_round = self._stopping
                for task in self.periodic_tasks:
                    task()
                self.notes += self.idleness.changes()
                self._count_own_time()
                self.flush()
                self._rounds += 1
                if self.writer.error is None:
                    self._written_at = time.monotonic()
                elif time.monotonic() - self._written_at > _WARN_AFTER_S:
                    self._on_failing_writes(self.writer.error)
            self._retry_the_last_write()
        except Exception as error:
            if not self._abandoned:
                core.state = OFF
                self._on_fault(error)
        finally:
            self._running.release()

    def _count_own_time(self) -> None:
        """A collection of the job's garbage may fall to this thread, and is no cost of ours."""
        before, self._thread_ns = self._thread_ns, time.thread_time_ns()
        with self._flushing:  # so that `longest_ns` is of the same time
            self._pauses.record()
        spent, collecting = self._thread_ns - before, self._pauses.longest_ns
        self._thread_cost += max(0, spent - collecting) if spent > collecting / 2 else spent
        self._pauses.longest_ns = 0

    def _retry_the_last_write(self) -> None:
        """Not in a loader's worker, whose end the next epoch waits for."""
        patience = 0 if self.writer.meta["role"] == "worker" else _BRIEF_FAILURE_S
        while self.writer.error and time.monotonic() - self._written_at < patience:
            time.sleep(_RETRY_AT_EXIT_S)
            with self._flushing:
                self.writer.append()
        if self.writer.error and not self._abandoned:
            self._on_fault(self.writer.error)

    def _rest(self) -> None:
        wait, until = self._alarm.acquire, time.monotonic() + INTERVAL_S
        while (left := until - time.monotonic()) > 0:
            is_sampled = self._has_cause_to_write()
            if self.lines.sample_soon(wait, left) if is_sampled else wait(True, left):
                return

    def _has_cause_to_write(self) -> bool:
        return bool(self.eager or core.seen & names.TRAINS_OR_LOADS)

    def flush(self) -> None:
        with self._flushing:
            # Once abandoned, the buffer may hold the records of the next run.
            if self._abandoned or not self._has_cause_to_write():
                return
            # Notes first: whoever reads that the run ended must have all its records.
            notes = [self.notes.popleft() for _ in range(len(self.notes))]
            notes += self._stacks.changes()
            self._pauses.record()
            records = self._take_records()
            usage.record()
            named = self._tree() + self.lines.new_sites()
            named += [note for notes_of in self.name_notes for note in notes_of()]
            self.writer.append(fmt.notes_chunk(named), records, fmt.notes_chunk(notes))

    def _take_records(self) -> bytes:
        taken = core.take()
        if taken is None:
            return b""
        now, until, count, dropped, packed = taken
        self._records += count
        cost = self._records * self._record_cost + core.cost_ns + self._thread_cost
        head = fmt.RECORDS_HEAD.pack(self._since, until, cost, count, dropped)
        self._since = now
        # The two lowest bytes of each time are noise.
        chunks = fmt.chunk(fmt.RECORDS, head + packed, len(head) + 2 * count)
        if dropped:  # an empty chunk says where the gap ends, should this flush be the last
            head = fmt.RECORDS_HEAD.pack(now, now, cost, 0, 0)
            chunks += fmt.chunk(fmt.RECORDS, head + fmt.pack_rows([]))
        return chunks

    def _tree(self) -> list[Note]:
        """Names and nodes, if there are new ones, and once more, so that damage can't lose them."""
        nodes = core.nodes()
        used = {name for _, name in nodes}
        table = {
            str(n): key
            for n, key in dict(names.table).items()
            if n in used or key[1] in (names.METRIC, names.FUNCTION)
        }
        if (len(table), len(nodes)) != self._tree_size:
            self._tree_size, self._tree_repeats = (len(table), len(nodes)), 2
        if not (self._tree_repeats or self._stopping):
            return []
        self._tree_repeats = max(0, self._tree_repeats - 1)
        return [Tree(names=table, nodes=nodes)]


def _cost_of_a_record() -> int:
    """Nanoseconds, by timing a probe on a recorder of its own. The best of a few tries counts."""
    calls, best = 50, []
    scratch = Core(2 * calls)
    scratch.state = ON
    probe = Probe(scratch, id, Span(scratch, 1, 0, 0), 1, 1, lambda _: (0, 0))
    for _ in range(3):
        start = time.perf_counter_ns()
        for _ in range(calls):
            probe(None)
        best.append(time.perf_counter_ns() - start)
        scratch.reset()
    return min(best) // (2 * calls)
