"""What `bench` found."""

from __future__ import annotations

from stepwatch._analysis.comparisons.compared import (
    Ceiling,
    FailedFeed,
    Ranking,
    TimedFeed,
)
from stepwatch._units import counted, duration, three_digits
from stepwatch._views.sheet import Bar, Sheet

_HEADER = ["feed", "per batch", "samples/s", "ratio", "interval", "first batch", "restart"]


def sheet(ranking: Ranking) -> Sheet:
    done = [feed for feed in ranking.feeds if isinstance(feed, TimedFeed)]
    facts = []
    if ranking.recommended:
        facts.append(
            ("use", f"{ranking.recommended}: the fewest workers that are not clearly slower")
        )
    if ranking.ceiling:
        facts.append(("ceiling", _ceiling(ranking.ceiling)))
    for feed in (feed for feed in ranking.feeds if isinstance(feed, FailedFeed)):
        lines = feed.error.strip().splitlines()  # a worker's error comes with its traceback
        facts.append(("failed", f"{feed.name}: {lines[-1]}"))
    facts += [("note", note) for note in ranking.notes]
    bars = [
        Bar(feed.name, feed.batch_s, (low * done[0].batch_s, high * done[0].batch_s))
        for feed in done
        for low, high in [feed.interval]
    ]
    title = f"bench: {counted(len(ranking.feeds), 'feed')}"
    return Sheet(title, _verdict(done), _HEADER, [*map(_row, done)], facts, bars)


def _verdict(done: list[TimedFeed]) -> str:
    if not done:
        return "Every feed failed."
    best, *others = done
    if not others:
        return f"{best.name} takes {duration(best.batch_s)} a batch."
    if tied := [feed for feed in others if feed.verdict != "slower"]:
        names = " and ".join(feed.name for feed in (best, *tied))
        if any(feed.verdict == "inconclusive" for feed in tied):
            return f"No difference could be shown between {names}: time more batches."
        return f"There is no difference between {names}."
    return (
        f"{best.name} is fastest: {three_digits(others[0].ratio)} times faster than "
        f"{others[0].name}."
    )


def _row(feed: TimedFeed) -> list[str]:
    interval = "-".join(map(three_digits, feed.interval))
    return [
        feed.name,
        duration(feed.batch_s),
        three_digits(feed.samples_per_s) if feed.samples_per_s else "-",
        three_digits(feed.ratio),
        "" if feed.verdict == "fastest" else interval,
        duration(feed.first_batch_s or 0.0),
        "-" if feed.restart_s is None else duration(feed.restart_s),
    ]


def _ceiling(ceiling: Ceiling) -> str:
    text = f"the step takes {duration(ceiling.batch_s)} on one cached batch: "
    if ceiling.interval[0] <= 1:
        return text + "no loader could beat the fastest feed"
    return text + f"a perfect loader would be {three_digits(ceiling.ratio)} times faster"
