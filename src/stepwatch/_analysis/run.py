"""A whole run: which of its processes trained, and what happened beside them."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, TypeVar

from stepwatch._analysis import lines, loader, status
from stepwatch._analysis.cycles import Cycles
from stepwatch._analysis.history import History
from stepwatch._analysis.process import Process, by_phase
from stepwatch._analysis.progress import final_progress, progress_of
from stepwatch._analysis.timeline import Timeline
from stepwatch._analysis.whatif import Replay
from stepwatch._runfile import format as fmt
from stepwatch._runfile import phases
from stepwatch._runfile.phases import Path
from stepwatch._runfile.reader import ProcessFile, RunFiles
from stepwatch._units import counted, duration

Key = TypeVar("Key")


def mean_of(tables: Iterable[Mapping[Key, float]]) -> dict[Key, float]:
    all_tables = list(tables)
    keys = dict.fromkeys(key for table in all_tables for key in table)
    return {key: sum(t.get(key, 0.0) for t in all_tables) / len(all_tables) for key in keys}


class Run:
    """Figures over several ranks are their mean. With no files, nothing is measured."""

    def __init__(self, files: RunFiles) -> None:
        self.folder = files.folder
        self.notes = list(files.problems)
        attempt = self._latest_attempt(files.processes)
        self.launcher = next((f for f in attempt if f.meta.get("role") == "launcher"), None)
        recorded = [file for file in attempt if file is not self.launcher]
        self.workers = [file for file in recorded if "worker" in file.merged("process")]
        self._others: list[Process] = []
        self.ranks = self._choose_ranks(
            [f for f in recorded if "worker" not in f.merged("process")]
        )
        self.files = attempt
        trainers = [process.file for process in self.ranks.values()]
        self.status = status.status_of(self.launcher, trainers) if attempt else None
        self._note_what_is_missing()

    def _latest_attempt(self, files: list[ProcessFile]) -> list[ProcessFile]:
        files = sorted(files, key=lambda file: file.meta.get("unix_time", 0.0))
        launches = list(dict.fromkeys(file.meta["launch"] for file in files if file.meta))
        if len(launches) <= 1:
            return files
        earlier = counted(len(launches) - 1, "earlier run")
        self.notes.append(f"the folder also holds {earlier}; give one's file to see its report")
        return [file for file in files if file.meta.get("launch") == launches[-1]]

    def _choose_ranks(self, files: list[ProcessFile]) -> dict[int, Process]:
        processes = [Process(file) for file in files]
        ranks: dict[int, Process] = {}
        for process in sorted(processes, key=lambda process: -len(process.steps)):
            rank = process.file.rank
            if rank not in ranks and (len(process.steps) or not ranks):
                ranks[rank] = process
            else:
                self._others.append(process)
        if unranked := sum(len(process.steps) > 0 for process in self._others):
            self.notes.append(
                f"{unranked} more of its processes trained, with no rank of their own: "
                "the figures are of the one with the most steps"
            )
        return dict(sorted(ranks.items()))

    def _note_what_is_missing(self) -> None:
        for file in self.files:
            self.notes += file.problems
            self.notes += [str(note.get("message")) for note in file.notes.get("warning", [])]
        if lost := self.time_s.get(phases.UNRECORDED):
            self.notes.append(
                f"{duration(lost)} are unrecorded: the counts leave out the steps of that time"
            )
        if self.status in ("finished", "failed") and not all(p.ended for p in self.ranks.values()):
            self.notes.append("the recording stops before the job did: later time is left out")
        if not all(process.learning_seen for process in self.ranks.values()):
            self.notes.append("no backward pass or optimizer was seen: each batch counts as a step")
        if most := self.noted("stopped").get("max_steps"):
            self.notes.append(f"--max-steps ended the script after {counted(most, 'step')}")
        self.notes = list(dict.fromkeys(self.notes))

    @property
    def first(self) -> Process | None:
        return next(iter(self.ranks.values()), None)

    def noted(self, kind: str) -> dict[str, Any]:
        """What the launcher and the first rank noted; the launcher's word wins."""
        files = filter(None, (self.first.file if self.first else None, self.launcher))
        return {key: value for file in files for key, value in file.merged(kind).items()}

    @property
    def name(self) -> str:
        given = self.noted("given").get("name") or next(
            (file.meta["name"] for file in self.files if file.meta.get("name")), None
        )
        return str(given or os.path.basename(self.folder))

    @cached_property
    def progress(self) -> dict[str, Any]:
        if self.first is None or self.status not in ("running", "killed"):
            return final_progress(self.first, self.status)
        return progress_of(self.first, History().with_the_rest(self.first), self.status)

    @cached_property
    def own_times(self) -> dict[Path, float]:
        return mean_of(process.own_times for process in self.ranks.values())

    @cached_property
    def loop_own_times(self) -> dict[Path, float]:
        return mean_of(process.loop_own_times for process in self.ranks.values())

    @cached_property
    def time_s(self) -> dict[str, float]:
        return by_phase(self.own_times)

    @cached_property
    def loop_time_s(self) -> dict[str, float]:
        return by_phase(self.loop_own_times)

    @property
    def wall_s(self) -> float | None:
        return self._mean(process.wall_s for process in self.ranks.values())

    @property
    def loop_s(self) -> float | None:
        return self._mean(process.loop_s for process in self.ranks.values())

    @property
    def own_cost_s(self) -> float | None:
        return self._mean(process.file.own_cost / 1e9 for process in self.ranks.values())

    @staticmethod
    def _mean(values: Iterable[float | None]) -> float | None:
        known = [value for value in values if value is not None]
        return sum(known) / len(known) if known else None

    @property
    def loader(self) -> dict[str, Any]:
        """The settings of the training loader, as far as they are known."""
        if self.first is None:
            return {}
        loaders, numbers = self.first.file.notes.get("loader", []), self.first.loader_numbers
        declared = (one for one in loaders if one.get("declared"))
        return next((one for one in loaders if one.get("number") in numbers), next(declared, {}))

    @cached_property
    def cycles(self) -> Cycles:
        """Of the first rank, which must have steps."""
        assert self.first is not None
        return Cycles(self.first)

    @cached_property
    def training_workers(self) -> list[ProcessFile]:
        return loader.training_workers(self.first, self.workers) if self.first else []

    @cached_property
    def worker_samples(self) -> list[lines.Samples]:
        return lines.in_workers(self.training_workers)

    @cached_property
    def replay(self) -> Replay:
        return Replay(self.cycles, self.training_workers, self.loader)

    def beside(self) -> dict[str, dict[str, float]]:
        """Seconds by phase of other threads, workers and processes, each kind summed."""
        found: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        sources = [("threads", p.file, p.track) for p in self.ranks.values()]
        sources += [("workers", file, fmt.ASIDE) for file in self.workers]
        sources += [("processes", process.file, fmt.ASIDE) for process in self._others]
        for kind, file, training in sources:
            for track in file.tracks.keys() - {fmt.ASIDE, training}:
                timeline = Timeline(file, track)
                for phase, seconds in by_phase(timeline.own_times(0, timeline.last)).items():
                    if phase not in (phases.OTHER, phases.UNRECORDED):
                        found[kind][phase] += seconds
        return {kind: dict(spent) for kind, spent in found.items()}
