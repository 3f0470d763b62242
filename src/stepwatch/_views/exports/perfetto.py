"""Chrome's trace JSON, which Perfetto opens. It is streamed, a rank at a time."""

from __future__ import annotations

import json
from collections.abc import Iterator

import numpy as np

from stepwatch._analysis.drawn_spans import Lane, lanes_of
from stepwatch._analysis.job import Job
from stepwatch._runfile.columns import Ints
from stepwatch._views.exports.step_columns import among
from stepwatch._views.wording import plain

_AT_A_TIME = 50_000


def to_perfetto(job: Job, path: str, steps: range | None) -> None:
    with open(path, "w", encoding="utf-8") as file:
        file.write('{"displayTimeUnit":"ms","traceEvents":[')
        for number, event in enumerate(_events(job, steps)):
            file.write(f"{',' * (number > 0)}\n{event}")
        file.write("\n]}\n")


def _events(job: Job, steps: range | None) -> Iterator[str]:
    """Yields each event as JSON.

    Hosts' clocks differ, so each is set by the end of the first step that is shown.
    """
    zeros: dict[str | None, int] = {}
    step_end = max(rank.wall_s for rank in job.ranks.values()) if len(job.ranks) > 1 else None
    for number in (number for number, rank in job.ranks.items() if rank.steps):
        own = job.of_rank(number)
        numbers, process, table = own.training.numbers, own.training.process, own.training.table
        host = process.file.meta.get("host")
        rows = np.flatnonzero(among(numbers, steps))
        start, end = process.file.start, process.file.until
        if steps:
            if not len(rows):
                continue
            start, end = int(table.steps.start[rows[0]]), int(table.steps.cycle_end[rows[-1]])
        starts, ends = table.steps.start[rows], table.steps.end[rows]
        zero = process.file.start if step_end is None else int(ends[0]) - round(step_end * 1e9)
        zero, pid = zeros.setdefault(host, zero), number + 1
        yield _name("process_name", pid, 0, f"rank {number} on {host}")
        yield _name("thread_name", pid, 1, "steps")
        names = (f'"step {step}"' for step in numbers[rows])
        yield from _slices(pid, 1, names, starts - zero, ends - zero)
        for tid, lane in enumerate(lanes_of(process, own.workers, [(start, end)]), 2):
            yield _name("thread_name", pid, tid, lane.name)
            yield from _nested(pid, tid, lane, start, end, zero)


def _name(kind: str, pid: int, tid: int, name: str) -> str:
    return json.dumps({"ph": "M", "name": kind, "pid": pid, "tid": tid, "args": {"name": name}})


def _nested(pid: int, tid: int, lane: Lane, start: int, end: int, zero: int) -> Iterator[str]:
    for depth in range(1, max(map(len, lane.paths)) + 1):
        prefixes = [path[:depth] if len(path) >= depth else None for path in lane.paths]
        known = {prefix: n for n, prefix in enumerate(dict.fromkeys(filter(None, prefixes)))}
        labels = np.array([known[prefix] if prefix else -1 for prefix in prefixes])
        texts = [json.dumps(plain(prefix[-1])) for prefix in known]
        spans = lane.merged(labels, start, end)
        yield from _slices(
            pid, tid, map(texts.__getitem__, spans.label), spans.start - zero, spans.end - zero
        )


def _slices(pid: int, tid: int, names: Iterator[str], starts: Ints, ends: Ints) -> Iterator[str]:
    for first in range(0, len(starts), _AT_A_TIME):
        some = slice(first, first + _AT_A_TIME)
        for start, end in zip(starts[some].tolist(), ends[some].tolist(), strict=True):
            yield (
                f'{{"ph":"X","name":{next(names)},"pid":{pid},"tid":{tid},'
                f'"ts":{start / 1e3:.3f},"dur":{(end - start) / 1e3:.3f}}}'
            )
