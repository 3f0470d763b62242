"""The few samples that take far longer to load than the rest, over all of a job's workers."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from stepwatch._analysis.job import Job
from stepwatch._analysis.results import SlowSample
from stepwatch._runfile.notes import SlowSamples

_MOST = 20
_FEW = 0.05  # of the samples that were loaded
_LIKE_THE_SLOWEST = 0.1  # a briefer one may have met a busy moment


@dataclass(frozen=True)
class Outliers:
    samples: list[SlowSample] = field(default_factory=list)
    share: float = 0.0  # of the time in loading samples
    seconds: float = 0.0


def of(job: Job) -> Outliers:
    if not job.has_steps:
        return Outliers()
    processes = job.training_workers or [job.training.process]
    noted = [one.file.note(SlowSamples) for one in processes if one.file.has(SlowSamples)]
    times, seconds, paths = Counter[int](), dict[int, float](), dict[int, str | None]()
    for index, count, spent, path in (row for one in noted for row in one.slowest):
        times[index] += count
        seconds[index], paths[index] = seconds.get(index, 0.0) + spent, path or paths.get(index)
    loaded = sum(one.samples for one in noted)
    if not times or times.total() > _FEW * loaded:
        return Outliers()
    # Slow storage strikes other samples in each pass.
    fewest = 2 if loaded >= 2.5 * (noted[0].length or loaded) else 1
    each = {
        index: spent / times[index] for index, spent in seconds.items() if times[index] >= fewest
    }
    slow = [one for one in each if each[one] >= _LIKE_THE_SLOWEST * max(each.values())]
    slow = sorted(slow, key=lambda one: -each[one])[:_MOST]
    total = sum(seconds[one] for one in slow)
    share = total / sum(one.seconds for one in noted)
    return Outliers([SlowSample(one, paths[one], each[one]) for one in slow], share, total)
