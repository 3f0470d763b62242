"""Reads a folder: which processes make up its latest run, and what is missing of them."""

from __future__ import annotations

import os
from collections.abc import Iterator

from stepwatch import _units
from stepwatch._analysis.booking.process import Process
from stepwatch._analysis.ranks import attempts
from stepwatch._analysis.ranks.rank import Rank, seconds_beside
from stepwatch._runfile.reader import ProcessFile, RunFiles, read_process
from stepwatch._units import counted, ranges

_UNWRITTEN_S = 2.0  # what a running or killed process may not have written


class Roster:
    """It holds the records of one process. Those of others are read again when needed."""

    def __init__(self, files: RunFiles) -> None:
        names = map(os.path.basename, files.paths)
        has_company = sum(not name.startswith(("launcher", "worker")) for name in names) > 1
        self._held: Process | None = None
        self._workers: list[tuple[ProcessFile, dict[str, float]]] = []
        launchers, processes = [], []
        for file in files:
            if file.role == "launcher":
                launchers.append(file)
            elif file.role == "worker":
                kept = file.without_records() if has_company else file
                self._workers.append((kept, seconds_beside(file)))
            else:
                process = Process(file)
                processes.append(Rank(process, has_company))
                self._held = max(filter(None, (self._held, process)), key=_likely_first)
        *earlier, self.attempts = attempts.runs_of(processes, launchers)
        self.attempt = self.attempts[-1]
        self._earlier = len(earlier)
        self._cut = self._cut_ranks()
        self.ranks = {n: r for n, r in sorted(self.attempt.ranks.items()) if n not in self._cut}

    def process_of(self, rank: Rank) -> Process:
        if self._held is not None and self._held.file.path == rank.file.path:
            return self._held
        return Process(read_process(rank.file.path))

    def workers_of(self, process: ProcessFile) -> list[ProcessFile]:
        """Its children; or, behind a fork server, those of its host and its rank."""
        pids = {file.meta.get("pid") for file in self.attempt.files}

        def is_own(worker: ProcessFile) -> bool:
            keys, parent = ("launch", "host", "rank"), worker.meta.get("parent")
            is_near = all(worker.meta.get(key) == process.meta.get(key) for key in keys)
            is_child = parent == process.meta.get("pid") or parent not in pids
            return is_near and is_child and worker.until >= process.start

        own = (file for file, _ in self._workers if is_own(file))
        return [file if file.tracks else read_process(file.path) for file in own]

    def workers(self) -> Iterator[tuple[ProcessFile, dict[str, float]]]:
        """Those of the latest attempt, each with its seconds by phase."""
        since: dict[str | None, float] = {}
        for file in self.attempt.files:
            if file.role == "process":
                launch, started = file.meta.get("launch"), file.meta.get("unix_time", 0.0)
                since[launch] = min(started, since.get(launch, started))
        for file, spent in self._workers:
            if not since or file.unix_until >= since.get(file.meta.get("launch"), float("inf")):
                yield file, spent

    def _cut_ranks(self) -> list[int]:
        ranks = self.attempt.ranks
        most = max(ranks.values(), key=lambda rank: rank.steps, default=None)
        if most is None or not most.steps:
            return []
        has_finished = most.file.merged("end").get("status") == "finished"
        slack = 1 if has_finished else _UNWRITTEN_S / max(most.train["batch_s"] or 0.0, 1e-9) + 1
        return [
            n for n, rank in ranks.items() if not rank.ended and rank.steps < most.steps - slack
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


def _likely_first(process: Process) -> tuple[bool, int, tuple[int, float]]:
    return len(process.steps) > 0, -process.file.rank, attempts.start_order(process.file)
