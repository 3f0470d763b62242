"""Ranks feeds by what they did in the same rounds."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np

from stepwatch._analysis.comparisons.compared import Ceiling, FailedFeed, Ranking, TimedFeed
from stepwatch._analysis.comparisons.intervals import LEAST_ERROR, t_quantile
from stepwatch._analysis.results import SCHEMA
from stepwatch._units import duration, percent

_ALPHA = 0.03  # below the promised 5%, since turns are neither independent nor normal
_TOO_WIDE = 1.25
_AS_GOOD = 1.05
_COSTLY_RESTARTS = 0.1


@dataclass
class FeedTimings:
    """One feed's timed stretch of each round, and what was kept apart."""

    name: str
    workers: int | None = None
    seconds: list[float] = field(default_factory=list)
    batches: list[int] = field(default_factory=list)
    samples: int | None = 0
    first_batch_s: float | None = None
    restarts_s: list[float] = field(default_factory=list)
    batches_a_pass: int | None = None
    error: str | None = None

    @property
    def batch_s(self) -> float:
        return max(sum(self.seconds), 1e-9) / sum(self.batches)


def ratio_of(timings: FeedTimings, best: FeedTimings, alpha: float) -> tuple[float, list[float]]:
    """Returns a feed's time over the best's, with its interval. Pairing by round cancels drift."""
    if timings is best:
        return 1.0, [1.0, 1.0]
    rounds = min(len(timings.seconds), len(best.seconds))
    own, other = (
        np.divide(one.seconds, one.batches)[:rounds] / one.batch_s for one in (timings, best)
    )
    error = math.hypot(float(np.std(own - other, ddof=1)) / rounds**0.5, LEAST_ERROR)
    ratio, reach = timings.batch_s / best.batch_s, math.exp(t_quantile(rounds - 1, alpha) * error)
    return ratio, [ratio / reach, ratio * reach]


def rank(feeds: Sequence[FeedTimings], ceiling: FeedTimings | None, notes: list[str]) -> Ranking:
    """Returns the feeds, fastest first, and then those that failed."""
    done = sorted((one for one in feeds if one.error is None), key=lambda one: one.batch_s)
    # Any feed might have come out first, so every pair has had its chance to differ by luck.
    alpha = _ALPHA / max(1, math.comb(len(done), 2))
    rows = [_row(timings, done[0], alpha) for timings in done]
    notes = [*notes, *_caveats(done)]
    if ceiling is not None and ceiling.error is not None:
        notes.append(f"there is no ceiling: on a cached batch, the step raised {ceiling.error}")
    return Ranking(
        schema=SCHEMA,
        feeds=[
            *rows,
            *(
                FailedFeed(name=one.name, workers=one.workers, error=one.error)
                for one in feeds
                if one.error is not None
            ),
        ],
        ceiling=_ceiling(ceiling, done[0]) if ceiling and done and not ceiling.error else None,
        recommended=_recommended(rows),
        notes=notes,
    )


def _row(timings: FeedTimings, best: FeedTimings, alpha: float) -> TimedFeed:
    ratio, (low, high) = ratio_of(timings, best, alpha)
    undecided = "inconclusive" if high > _TOO_WIDE else "no-difference"
    return TimedFeed(
        name=timings.name,
        workers=timings.workers,
        batch_s=timings.batch_s,
        samples_per_s=timings.samples and timings.samples / sum(timings.batches) / timings.batch_s,
        ratio=ratio,
        interval=[low, high],
        verdict="fastest" if timings is best else "slower" if low > 1 else undecided,
        batches=sum(timings.batches),
        first_batch_s=timings.first_batch_s,
        restart_s=fmean(timings.restarts_s) if timings.restarts_s else None,
    )


def _ceiling(cached: FeedTimings, best: FeedTimings) -> Ceiling:
    ratio, interval = ratio_of(best, cached, 0.05)
    return Ceiling(cached.batch_s, ratio, interval)


def _recommended(rows: list[TimedFeed]) -> str | None:
    """Returns the feed with the fewest workers that was not shown to be slower than the best."""
    settings = [row for row in rows if row.workers is not None]
    good = [
        row
        for row in settings
        if row.verdict != "slower" or row.batch_s <= _AS_GOOD * settings[0].batch_s
    ]
    return str(min(good, key=lambda row: row.workers or 0).name) if good else None


def _caveats(done: list[FeedTimings]) -> list[str]:
    caveats = []
    sizes = [one.samples / sum(one.batches) for one in done if one.samples]
    if sizes and max(sizes) > 1.25 * min(sizes):
        caveats.append("the feeds' batches differ in size: compare samples/s instead")
    for timings in done:
        if timings.restarts_s and timings.batches_a_pass:
            extra = max(0.0, fmean(timings.restarts_s) - timings.batch_s) / timings.batches_a_pass
            if (share := extra / (extra + timings.batch_s)) >= _COSTLY_RESTARTS:
                caveats.append(
                    f"{timings.name} spends {percent(share)} of each pass restarting: "
                    f"counting that, a batch takes {duration(timings.batch_s + extra)}"
                )
    return caveats
