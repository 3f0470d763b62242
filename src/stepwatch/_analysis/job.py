"""A whole run: which of its processes trained, and what happened beside them."""

from __future__ import annotations

import copy
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property

from stepwatch._analysis import device_time, divergence, lines, machine_use
from stepwatch._analysis.live.progress import progress_of
from stepwatch._analysis.process import Process, ReadProcess, read_every_step, read_process
from stepwatch._analysis.ranks import culprit
from stepwatch._analysis.ranks.processes import JobProcesses
from stepwatch._analysis.ranks.rank import Rank, summed
from stepwatch._analysis.ranks.waits import Straggler, Waits
from stepwatch._analysis.results import JobError, Progress, Work
from stepwatch._analysis.training import Training, trainings_of
from stepwatch._analysis.whatif import loader_model
from stepwatch._analysis.whatif.replay import Replay
from stepwatch._runfile import notes, phases
from stepwatch._runfile.columns import Flags, Floats
from stepwatch._runfile.folders import KEPT_WRITES
from stepwatch._runfile.phases import Path
from stepwatch._runfile.reader import N, RunFiles, merged
from stepwatch._units import counted, duration

_NOTABLE = 0.03  # of the loop


def _mean_of(tables: list[Mapping[Path, float]]) -> dict[Path, float]:
    keys = dict.fromkeys(key for table in tables for key in table)
    return {key: sum(table.get(key, 0.0) for table in tables) / len(tables) for key in keys}


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None


class Job:
    """Figures over several ranks are their mean. With no files, nothing is measured."""

    def __init__(
        self,
        files: RunFiles,
        read: ReadProcess = read_process,
        only: tuple[JobProcesses, Rank, Training] | None = None,
    ) -> None:
        self.folder, self._files = files.folder, files
        self._processes = processes = only[0] if only else JobProcesses(files, read)
        self.attempts, self.attempt = processes.attempts, processes.attempt
        self.ranks = {only[1].file.rank: only[1]} if only else processes.ranks
        first = min(self.ranks.values(), key=lambda rank: not rank.steps, default=None)
        self._training = only[2] if only else processes.training_of(first) if first else None
        self.first = self._training.process if self._training else None

    @property
    def training(self) -> Training:
        """The first rank's loop. Ask for it only if there is a `first`."""
        assert self._training is not None
        return self._training

    @property
    def has_steps(self) -> bool:
        return self._training is not None and len(self._training.table) > 0

    def of_rank(self, number: int) -> Job:
        """Returns the job as if it had this rank alone."""
        if list(self.ranks) == [number]:
            return self
        rank = self.ranks[number]
        return Job(self._files, only=(self._processes, rank, self._processes.training_of(rank)))

    def with_every_step(self) -> Job:
        """Returns the job with a row for each step. A long run is read again for that."""
        is_merged = self.first is not None and self.first.table.steps.is_merged.any()
        return Job(self._files, read_every_step) if is_merged else self

    def with_earlier_programs(self) -> Job:
        """Returns the job with the totals of what its processes ran before `exec`, too."""
        if not any(rank.earlier for rank in self.ranks.values()):
            return self
        whole = copy.copy(self)
        whole.ranks = {number: rank.with_earlier() for number, rank in self.ranks.items()}
        for total in ("work", "own_times", "loop_own_times", "time_s", "loop_time_s"):
            vars(whole).pop(total, None)
        return whole

    @cached_property
    def trainings(self) -> list[Job]:
        """The job as if it had trained each of its models alone."""
        found = trainings_of(self.first) if self.first else []
        earlier = self.ranks[self.first.file.rank].earlier if self.first else []
        processes = (self._processes.training_of(one).process for one in earlier if one.steps)
        found = [*(one for process in processes for one in trainings_of(process)), *found]
        if len(found) == 1:
            return [self]
        return [Job(self._files, only=(self._processes, Rank(one), one)) for one in found]

    @cached_property
    def status(self) -> str | None:
        return self.attempt.status

    @cached_property
    def error(self) -> JobError | None:
        """The exception that ended the job. A rank that only lost its peer is not the cause."""
        files = sorted(self.attempt.files, key=lambda file: file.note(notes.Process).lost_a_peer)
        ends = (file.note(notes.End) for file in files)
        end = next((one for one in ends if one.error and one.status == "failed"), None)
        if end is None or self.status != "failed":
            return None
        return JobError(str(end.error), end.message, end.where)

    @cached_property
    def notes(self) -> list[str]:
        found = (*self._files.problems, *self._processes.notes(), *self._what_is_missing())
        found += tuple(divergence.notes(self.training)) if self.has_steps else ()
        return list(dict.fromkeys(found))

    def _what_is_missing(self) -> Iterator[str]:
        for file in (*self.attempt.files, *(worker.file for worker in self._processes.workers())):
            yield from file.problems
            yield from (warning.message for warning in file.notes(notes.Warning))
        if (groups := self.noted(notes.Given).data_parallel) and self._processes.size % groups:
            ranks = counted(self._processes.size, "rank")
            yield f"the data-parallel size {groups} is ignored: it doesn't divide {ranks}"
        if lost := self.time_s.get(phases.UNRECORDED):
            yield f"{duration(lost)} are unrecorded: the counts leave out the steps of that time"
        has_ended = all(rank.file.has_ended for rank in self.ranks.values())
        if self.status in ("finished", "failed") and not has_ended:
            yield "the recording stops before the job did: later time is left out"
        if not all(rank.learning_seen for rank in self.ranks.values()):
            yield "no backward pass or optimizer was seen: each batch counts as a step"
        if (threads := max((rank.training_threads for rank in self.ranks.values()), default=0)) > 1:
            yield f"{threads} threads trained: the counts are of all, the times of the busiest"
        if self.has_steps and (unseen := self.unfollowed_s.sum()) > _NOTABLE * (self.loop_s or 0):
            yield (
                f"{duration(unseen)} of other is device work outside any phase, or on a stream "
                "that is not followed: no line is blamed for it"
            )
        if restarts := max(
            (sum(one.steps > 0 for one in rank.earlier) for rank in self.ranks.values()), default=0
        ):
            yield (
                f"the script restarted itself {counted(restarts, 'time')} with exec: the totals "
                "are of all its parts, and the other figures of the last"
            )
        if self.noted(notes.Stopped).max_steps:
            yield f"--max-steps ended the script after {counted(self.work.steps or 0, 'step')}"
        if os.path.isdir(kept := os.path.join(self.folder, KEPT_WRITES)):
            yield f"your files are unchanged, and what the script wrote is in {kept}"

    def noted(self, kind: type[N]) -> N:
        """What the launcher and the first rank noted; the launcher's word wins."""
        files = [*([self.first.file] if self.first else []), *self.attempt.launchers[:1]]
        return merged(files, kind)

    @property
    def name(self) -> str:
        given = self.noted(notes.Given).name or next(
            (file.meta["name"] for file in self.attempt.files if file.meta.get("name")), None
        )
        return str(given or os.path.basename(self.folder))

    @cached_property
    def progress(self) -> Progress:
        progress = progress_of(self._training, self.status, self.attempt.launchers)
        ranks = [rank.state for _, rank in sorted(self.attempt.ranks.items()) if rank.state]
        is_troubled = len(ranks) > 1 and self.status != "finished"
        return culprit.with_culprit(progress, ranks) if is_troubled else progress

    @cached_property
    def work(self) -> Work:
        size = self._processes.size
        groups = self.noted(notes.Given).data_parallel or size
        works = [rank.work for rank in self.ranks.values()]
        sharing = 1 if size % groups else size // groups
        return summed([one for one in works if one.steps] or works, sharing) if works else Work()

    @cached_property
    def waits(self) -> Waits | None:
        times = {n: rank.step_times for n, rank in self.ranks.items()}
        steps = {n: one for n, one in times.items() if one and one.count}
        return Waits(steps) if len(steps) > 1 else None

    @cached_property
    def straggler(self) -> Straggler | None:
        return self.waits.straggler() if self.waits else None

    @cached_property
    def workers(self) -> list[Process]:
        """Of the first rank."""
        return self._processes.workers_of(self.first) if self.first else []

    @cached_property
    def own_times(self) -> dict[Path, float]:
        times = _mean_of([rank.own_times for rank in self.ranks.values()])
        if self.status == "failed" and not self.has_steps:  # it never got past starting
            starting = [
                p for p in times if phases.booked_phase(p) in (phases.OTHER, phases.STARTUP)
            ]
            times[phases.STARTUP,] = sum(times.pop(path) for path in starting)
        return times

    @cached_property
    def loop_own_times(self) -> dict[Path, float]:
        return _mean_of([rank.loop_own_times for rank in self.ranks.values()])

    @cached_property
    def time_s(self) -> dict[str, float]:
        return phases.by_phase(self.own_times)

    @cached_property
    def loop_time_s(self) -> dict[str, float]:
        return phases.by_phase(self.loop_own_times)

    @property
    def wall_s(self) -> float | None:
        return _mean(rank.wall_s for rank in self.ranks.values())

    @property
    def loop_s(self) -> float | None:
        return _mean(rank.loop_s for rank in self.ranks.values())

    @property
    def own_cost_s(self) -> float | None:
        return _mean(rank.file.own_cost / 1e9 for rank in self.ranks.values())

    @cached_property
    def training_workers(self) -> list[Process]:
        return loader_model.training_workers(self.training, self.workers) if self.has_steps else []

    @cached_property
    def replay(self) -> Replay:
        busy = float(self.contention_s.sum()) / (self.loop_s or 1.0)
        return Replay(self.training, self.training_workers, busy)

    @cached_property
    def contention_s(self) -> Floats:
        return machine_use.contention_s(self.training, self.workers)

    @cached_property
    def unfollowed_s(self) -> Floats:
        return device_time.unfollowed_s(self.training)

    def samples_of(self, phase: str, rows: Flags | None = None) -> list[lines.Samples]:
        """A wait for workers is their doing: the trainer is only on its `for` line."""
        if phase == phases.DATA and self.training_workers:
            slow = (
                lines.in_workers(self.training_workers, slow_only=True) if rows is not None else []
            )
            return slow if lines.culprit(slow) else lines.in_workers(self.training_workers)
        return [lines.in_loop(self.training, self.training.table.tree.booked_to(phase), rows)]

    def beside(self) -> dict[str, dict[str, float]]:
        """Returns the seconds by phase of threads, workers and other processes, each summed."""
        found: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        sources = [("threads", rank.threads_s) for rank in self.ranks.values()]
        sources += [("workers", worker.time_s) for worker in self._processes.workers()]
        for other in self.attempt.others:
            sources += [
                ("processes", other.threads_s),
                ("processes", phases.by_phase(other.own_times)),
            ]
        for kind, spent in sources:
            for phase in (
                name for name in spent if name not in (*phases.UNCLAIMED, phases.UNRECORDED)
            ):
                found[kind][phase] += spent[phase]
        return {kind: dict(spent) for kind, spent in found.items()}
