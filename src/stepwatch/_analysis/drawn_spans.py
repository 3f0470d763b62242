"""Each thread's phases as spans with a start and an end, for drawing."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from stepwatch._analysis.events.timeline import Timeline
from stepwatch._analysis.process import Process, ProcessReader
from stepwatch._runfile.columns import Ints, Table
from stepwatch._runfile.phases import Path

TRAINING = "training"


@dataclass(frozen=True)
class Spans(Table):
    label: Ints
    start: Ints
    end: Ints


@dataclass(frozen=True)
class Lane:
    name: str
    paths: list[Path]
    spans: Spans  # labelled by their places in `paths`

    def merged(self, labels: Ints, start: int, end: int) -> Spans:
        """Returns each stretch of paths with one label, within a time. A label of -1 hides."""
        spans = self.spans[(self.spans.end > start) & (self.spans.start < end)]
        label = labels[spans.label]
        edges = np.flatnonzero(np.diff(label, prepend=-1, append=-1))
        times = np.clip(np.append(spans.start, spans.end[-1:])[edges], start, end)
        merged = Spans(label[edges[:-1]], times[:-1], times[1:])
        return merged[(merged.label >= 0) & (merged.end > merged.start)]


def lanes_of(process: Process, workers: list[Process], times: list[tuple[int, int]]) -> list[Lane]:
    """Returns the training thread, the other threads and the workers, within some spans of time."""
    lanes = sorted(_threads_of(process, times), key=lambda one: one[0] != process.thread.track)
    found = [
        Lane(TRAINING if track == process.thread.track else f"thread {track}", paths, spans)
        for track, paths, spans in lanes
    ]
    for worker in sorted(workers, key=lambda one: one.worker_number):
        if any(worker.file.start < end and worker.file.until > start for start, end in times):
            name = f"worker {worker.worker_number}"
            for track, paths, spans in _threads_of(worker, times):
                found.append(Lane(name + f", thread {track}" * (track > 1), paths, spans))
    return found


def _threads_of(
    process: Process, times: list[tuple[int, int]]
) -> Iterator[tuple[int, list[Path], Spans]]:
    """The step table keeps no spans, so the file is read again."""
    kept, paths = defaultdict[int, list[Spans]](list), dict[int, list[Path]]()

    def keep(track: int, timeline: Timeline, positions: range) -> None:
        at = np.arange(positions.start, positions.stop)
        spans = Spans(timeline.node[at], timeline.time[at], timeline.time[at + 1])
        wanted = [(spans.end > start) & (spans.start < end) for start, end in times]
        kept[track].append(spans[np.any(wanted, axis=0)])
        paths[track] = timeline.tree.paths

    ProcessReader(process.file.path, on_piece=keep).read()
    for track in sorted(kept):
        yield track, paths[track], Spans.concat(kept[track])
