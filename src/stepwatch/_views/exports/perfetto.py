"""Chrome's trace JSON, which Perfetto opens. It is streamed, a rank at a time."""

from __future__ import annotations

import json
from collections.abc import Iterator

import numpy as np

from stepwatch._analysis.booking.timeline import Timeline
from stepwatch._analysis.run import Run
from stepwatch._analysis.spans import lanes_of, spans_of
from stepwatch._analysis.table import among
from stepwatch._runfile.tracks import Ints
from stepwatch._views.wording import plain

_AT_A_TIME = 50_000


def to_perfetto(run: Run, path: str, steps: range | None) -> None:
    with open(path, "w", encoding="utf-8") as file:
        file.write('{"displayTimeUnit":"ms","traceEvents":[')
        for number, event in enumerate(_events(run, steps)):
            file.write(f"{',' * (number > 0)}\n{event}")
        file.write("\n]}\n")


def _events(run: Run, steps: range | None) -> Iterator[str]:
    """Hosts' clocks differ, so each is set by the end of the first step that is shown."""
    zeros: dict[str | None, int] = {}
    step_end = max(rank.wall_s for rank in run.ranks.values()) if len(run.ranks) > 1 else None
    for number in (number for number, rank in run.ranks.items() if rank.steps):
        own = run.of_rank(number)
        cycles, process = own.cycles, own.cycles.process
        time, host = process.timeline.time, process.file.meta.get("host")
        rows = np.flatnonzero(among(cycles.step, steps))
        start, end = int(time[0]), int(time[-1])
        if steps:
            if not len(rows):
                continue
            start, end = int(time[cycles.start[rows[0]]]), int(time[cycles.end[rows[-1]]])
        starts, ends = time[process.steps.start[rows]], time[process.steps.end[rows]]
        zero = int(time[0]) if step_end is None else int(ends[0]) - round(step_end * 1e9)
        zero, pid = zeros.setdefault(host, zero), number + 1
        yield _name("process_name", pid, 0, f"rank {number} on {host}")
        yield _name("thread_name", pid, 1, "steps")
        names = (f'"step {step}"' for step in cycles.step[rows])
        yield from _slices(pid, 1, names, starts - zero, ends - zero)
        for tid, lane in enumerate(lanes_of(process, own.workers, start, end), 2):
            yield _name("thread_name", pid, tid, lane.name)
            yield from _nested(pid, tid, lane.timeline, start, end, zero)


def _name(kind: str, pid: int, tid: int, name: str) -> str:
    return json.dumps({"ph": "M", "name": kind, "pid": pid, "tid": tid, "args": {"name": name}})


def _nested(
    pid: int, tid: int, timeline: Timeline, start: int, end: int, zero: int
) -> Iterator[str]:
    for depth in range(1, max(map(len, timeline.paths)) + 1):
        prefixes = [path[:depth] if len(path) >= depth else None for path in timeline.paths]
        known = {prefix: n for n, prefix in enumerate(dict.fromkeys(filter(None, prefixes)))}
        labels = np.array([known[prefix] if prefix else -1 for prefix in prefixes])
        texts = [json.dumps(plain(prefix[-1])) for prefix in known]
        label, starts, ends = spans_of(timeline, labels, start, end)
        yield from _slices(pid, tid, map(texts.__getitem__, label), starts - zero, ends - zero)


def _slices(pid: int, tid: int, names: Iterator[str], starts: Ints, ends: Ints) -> Iterator[str]:
    for first in range(0, len(starts), _AT_A_TIME):
        some = slice(first, first + _AT_A_TIME)
        for start, end in zip(starts[some].tolist(), ends[some].tolist(), strict=True):
            yield (
                f'{{"ph":"X","name":{next(names)},"pid":{pid},"tid":{tid},'
                f'"ts":{start / 1e3:.3f},"dur":{(end - start) / 1e3:.3f}}}'
            )
