"""Reads a folder: which processes make up its latest run, and what is missing of them."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass

from stepwatch import _units
from stepwatch._analysis.process import Process, ReadProcess
from stepwatch._analysis.ranks import attempts
from stepwatch._analysis.ranks.rank import Rank, time_of
from stepwatch._analysis.table.step_table import StepTable
from stepwatch._analysis.training import Training
from stepwatch._runfile.notes import End
from stepwatch._runfile.reader import ProcessFile, RunFiles
from stepwatch._units import counted, ranges

_UNWRITTEN_S = 2.0  # what a running or killed process may not have written


@dataclass(frozen=True)
class Worker:
    file: ProcessFile
    time_s: dict[str, float]
    process: Process | None  # kept unless there are many ranks


class JobProcesses:
    """It holds the step table of one process. Those of others are read again when needed."""

    def __init__(self, files: RunFiles, read: ReadProcess) -> None:
        self._read = read
        names = [*map(os.path.basename, files.paths)]
        worker_count = max(1, sum(name.startswith("worker") for name in names))
        has_company = sum(not name.startswith(("launcher", "worker")) for name in names) > 1
        self._held: Training | None = None
        self._workers: list[Worker] = []
        launchers, processes = [], []
        for process in files.read_each(read):
            if process.file.role == "launcher":
                launchers.append(process.file)
            elif process.file.role == "worker":
                spent = time_of([process.thread, *process.other_threads])
                kept = None if has_company else process.as_one_of(worker_count, self._held_table)
                self._workers.append(Worker(process.file, spent, kept))
            else:
                processes.append(self._rank_of(Training.of(process), has_company))
            del process  # before the next is read
        *earlier, self.attempts = attempts.runs_of(processes, launchers)
        self.attempt = self.attempts[-1]
        self._earlier = len(earlier)
        self._cut = self._cut_ranks()
        self.ranks = {n: r for n, r in sorted(self.attempt.ranks.items()) if n not in self._cut}

    def _rank_of(self, training: Training, has_company: bool) -> Rank:
        self._held = max(filter(None, (self._held, training)), key=_likely_first)
        return Rank(training, has_company)

    @property
    def _held_table(self) -> StepTable | None:
        return self._held.table if self._held else None

    def training_of(self, rank: Rank) -> Training:
        if self._held is not None and self._held.process.file.path == rank.file.path:
            return self._held
        return Training.of(self._read(rank.file.path))

    def workers_of(self, trainer: Process) -> list[Process]:
        """Its children; or, behind a fork server, those of its host and its rank."""
        process, pids = trainer.file, {file.meta.get("pid") for file in self.attempt.files}

        def is_own(worker: ProcessFile) -> bool:
            keys, parent = ("launch", "host", "rank"), worker.meta.get("parent")
            is_near = all(worker.meta.get(key) == process.meta.get(key) for key in keys)
            is_child = parent == process.meta.get("pid") or parent not in pids
            return is_near and is_child and worker.until >= process.start

        own = [worker for worker in self._workers if is_own(worker.file)]
        return [
            one.process or self._read(one.file.path).as_one_of(len(own), trainer.table)
            for one in own
        ]

    def workers(self) -> Iterator[Worker]:
        """Those of the latest attempt."""
        since: dict[str | None, float] = {}
        for file in self.attempt.files:
            if file.role == "process":
                launch, started = file.meta.get("launch"), file.meta.get("unix_time", 0.0)
                since[launch] = min(started, since.get(launch, started))
        for worker in self._workers:
            file = worker.file
            if not since or file.unix_until >= since.get(file.meta.get("launch"), float("inf")):
                yield worker

    def _cut_ranks(self) -> list[int]:
        ranks = self.attempt.ranks
        most = max(ranks.values(), key=lambda rank: rank.steps, default=None)
        if most is None or not most.steps:
            return []
        has_finished = most.file.note(End).status == "finished"
        slack = 1 if has_finished else _UNWRITTEN_S / max(most.work.batch_s or 0.0, 1e-9) + 1
        return [
            n
            for n, rank in ranks.items()
            if not rank.file.has_ended and rank.steps < most.steps - slack
        ]

    @property
    def size(self) -> int:
        """How many ranks the job had."""
        ranks = self.attempt.ranks
        return max([max(ranks, default=0) + 1, *(rank.file.ranks or 0 for rank in ranks.values())])

    def notes(self) -> Iterator[str]:
        if self._earlier:
            earlier = counted(self._earlier, "earlier run")
            yield f"the folder also holds {earlier}; give one's file to see its report"
        if len(self.attempts) > 1:
            yield f"the figures are of attempt {len(self.attempts)}, the latest"
        if unranked := sum(other.steps > 0 for other in self.attempt.others):
            yield (
                f"{unranked} more of its processes trained, with no rank of their own: "
                "the figures are of the one with the most steps"
            )
        rest = f"the figures are of the other {counted(len(self.ranks), 'rank')} alone"
        present = sorted(self.attempt.ranks)
        if present and len(present) < self.size:
            edges = zip([-1, *present], [*present, self.size], strict=True)
            missing = [range(low + 1, high) for low, high in edges if high - low > 1]
            yield f"there is no file of {ranges(missing)}: {rest}"
        if self._cut:
            yield f"the recording of {_units.ranks(self._cut)} is cut short: {rest}"


def _likely_first(training: Training) -> tuple[bool, int, tuple[int, float]]:
    file = training.process.file
    return len(training.table) > 0, -file.rank, attempts.start_order(file)
