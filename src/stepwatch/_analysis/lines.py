"""The lines behind the time, from stack samples.

A phase's time is measured. The samples only say how it is split.
"""

from __future__ import annotations

import math
import os
from collections import Counter
from dataclasses import dataclass

import numpy as np

from stepwatch._analysis.booking.indices import covered
from stepwatch._analysis.booking.process import Process, training_track
from stepwatch._analysis.booking.timeline import Timeline, aside
from stepwatch._runfile import ops, phases
from stepwatch._runfile.reader import ProcessFile
from stepwatch._runfile.tracks import Flags, Ints

FEWEST_SAMPLES = 3

Site = tuple[str, int, str]  # file, line and function


@dataclass(frozen=True)
class Line:
    """`share` is of the samples. With `is_spread` it is that of the line's whole function."""

    file: str
    line: int
    function: str
    share: float
    samples: int
    is_spread: bool = False

    @property
    def where(self) -> str:
        return f"{os.path.basename(self.file)}:{self.line}"

    @property
    def least_share(self) -> float:
        """One and a half standard errors lower."""
        return self.share * (1 - 1.5 * math.sqrt((1 - self.share) / self.samples))

    def __str__(self) -> str:
        return self.where if self.function == "<module>" else f"{self.where} in {self.function}"


@dataclass(frozen=True)
class Samples:
    sites: dict[int, Site]
    position: Ints  # the record after which each was taken
    site: Ints
    value: Ints

    @classmethod
    def of(cls, file: ProcessFile, timeline: Timeline, track: int) -> Samples:
        times, marks = aside(file, ops.LINE)
        position = np.searchsorted(timeline.host_time, times, "right") - 1
        position = np.clip(position, 0, timeline.last - 1)
        # While the device is still at an earlier phase, the host's line costs nothing.
        counts = (marks.subject >> 16 == track) & (timeline.time[position] <= times)
        noted = file.merged("sites").items()
        sites = {int(n): (str(path), int(line), str(name)) for n, (path, line, name) in noted}
        site = (marks.subject & 0xFFFF).astype(np.int64)
        return cls(sites, position[counts], site[counts], marks.value[counts])

    def where(self, keep: Flags) -> Samples:
        return Samples(self.sites, self.position[keep], self.site[keep], self.value[keep])

    def within(self, starts: Ints, ends: Ints) -> Samples:
        return self.where(covered(self.position, starts, ends))


def in_loop(process: Process, nodes: Flags) -> Samples:
    samples = Samples.of(process.file, process.timeline, process.track)
    start, end = process.loop or (0, 0)
    at = samples.position
    return samples.where((start <= at) & (at < end) & nodes[process.timeline.node[at]])


def in_workers(workers: list[ProcessFile], *, slow_only: bool = False) -> list[Samples]:
    """While they were making a batch, or one that took twice as long as usual."""
    found = []
    for file in workers:
        track = training_track(file)
        timeline = Timeline(file, track)
        starts, ends = timeline.stretches(timeline.inside(phases.LOAD))
        spent = timeline.time[ends] - timeline.time[starts]
        chosen = spent >= (2 * np.median(spent) if slow_only and len(spent) else 0)
        found.append(Samples.of(file, timeline, track).within(starts[chosen], ends[chosen]))
    return found


def gil_share(sources: list[Samples]) -> float | None:
    held = np.concatenate([samples.value & 1 for samples in sources])
    return float(held.mean()) if len(held) >= FEWEST_SAMPLES else None


def busiest(sources: list[Samples]) -> list[Line]:
    """Largest first. A function in which no line stands out counts as one, at its busiest line."""
    weights: Counter[Site] = Counter()
    counts: Counter[Site] = Counter()
    for samples in sources:
        weight, count = np.bincount(samples.site, samples.value >> 1), np.bincount(samples.site)
        for number in np.flatnonzero(count).tolist():
            site = samples.sites.get(number, ("", 0, ""))
            weights[site] += int(weight[number])
            counts[site] += int(count[number])
    functions: dict[tuple[str, str], list[Site]] = {}
    for site, _ in weights.most_common():
        functions.setdefault((site[0], site[2]), []).append(site)

    def line_of(sites: list[Site]) -> Line:
        share = sum(weights[site] for site in sites) / max(1, weights.total())
        return Line(*sites[0], share, sum(counts[site] for site in sites), len(sites) > 1)

    lines = []
    for (_, name), sites in functions.items():
        whole, singles = line_of(sites), [line_of([site]) for site in sites]
        stands_out = name == "<module>" or singles[0].share >= 0.6 * whole.share
        lines += singles if stands_out else [whole]
    named = [line for line in lines if line.file and line.samples >= FEWEST_SAMPLES]
    return sorted(named, key=lambda line: -line.share)


def culprit(sources: list[Samples]) -> Line | None:
    return next((line for line in busiest(sources)[:1] if line.share >= 0.3), None)
