"""How much faster one set of trials says the whole job is than another."""

from __future__ import annotations

from dataclasses import dataclass
from statistics import fmean

from stepwatch._analysis.comparisons import comparison
from stepwatch._analysis.comparisons.compared import Compared
from stepwatch._analysis.comparisons.whole_job import Length, Projection, project
from stepwatch._analysis.table.warmup import FEWEST_STEADY_STEPS
from stepwatch._tune.trials import Trial, TrialError

FEWEST_PAIRED = 4  # fewer pairs say less of their own noise than `compare` assumes of any runs
WORTHWHILE = 1.03  # for the whole job


@dataclass(frozen=True)
class MeasuredGain:
    loop: Compared
    job: Compared
    before_s: float
    after_s: float
    always_faster: bool  # in its loop, each run than the one that was made beside it

    @property
    def speedup(self) -> float:
        return 1 / (self.job.ratio or 1.0)

    @property
    def is_worthwhile(self) -> bool:
        return self.job.verdict == "faster" and self.speedup >= WORTHWHILE

    @property
    def interval(self) -> list[float]:
        return [1 / ratio for ratio in reversed(self.job.interval or [])]


def projection_of(trial: Trial, length: Length) -> Projection:
    if (projection := project(trial.job, length.epoch)) is None:
        raise TrialError(f"had fewer than {FEWEST_STEADY_STEPS} steady steps")
    return projection


def gain_of(a: list[Trial], b: list[Trial], length: Length, in_pairs: bool = False) -> MeasuredGain:
    """Compares two sets of trials, each projected to the whole job.

    Starting up is noisy and seldom changed, so both sides get its mean unless they differ.
    """
    around = [[trial.around_s for trial in side] for side in (a, b)]
    is_apart = max(map(min, around)) > min(map(max, around))
    if not (in_pairs and len(a) >= FEWEST_PAIRED and is_apart):
        around = [[fmean(around[0] + around[1])] * len(side) for side in around]
    sides = [[projection_of(trial, length) for trial in side] for side in (a, b)]
    paired = in_pairs and len(a) >= FEWEST_PAIRED
    loops = [[one.spread(length) for one in side] for side in sides]
    whole = [list(zip(*parts, strict=True)) for parts in zip(sides, around, strict=True)]
    jobs = [[one.spread(length, extra) for one, extra in side] for side in whole]
    before, after = ([one.seconds(length) for one in side] for side in sides)
    return MeasuredGain(
        comparison.compare(loops[0], loops[1], paired, []),
        comparison.compare(jobs[0], jobs[1], paired, []),
        fmean(before) + fmean(around[0]),
        fmean(after) + fmean(around[1]),
        all(one > other for one, other in zip(before, after, strict=False)),
    )
