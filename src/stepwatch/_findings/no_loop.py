"""A busy script in which no step was seen still gets its time by line."""

from __future__ import annotations

from collections.abc import Iterator

from stepwatch._analysis import lines
from stepwatch._analysis.job import Job
from stepwatch._findings.finding import Finding, where
from stepwatch._findings.ledger import Ledger
from stepwatch._units import duration

_BUSY_S = 2.0  # of its own, beside its imports
_MOST_LINES = 3


def find(job: Job, ledger: Ledger) -> Iterator[Finding]:
    if job.has_steps or job.first is None or job.status not in ("finished", "interrupted"):
        return
    samples, own_s = lines.without_a_loop(job.training)
    if own_s < _BUSY_S or not (spots := lines.hot_spots(samples)[:_MOST_LINES]):
        return
    each = "; ".join(f"{one}, with {one.share.in_words()}" for one in spots)
    is_one = lines.culprit(samples) is not None
    yield Finding(
        kind="slow-line" if is_one else "unexplained",
        cost_s=float(own_s * spots[0].share.value) if is_one else None,
        where=where(spots[0]),
        message=f"No training step was seen. Imports take {duration(job.first.wall_s - own_s)}, "
        f"and the script itself {duration(own_s)}. Of that, the most goes to {each}.",
        advice="`stepwatch report --source` shows each line. For steps and an ETA, mark the loop: "
        "`for item in stepwatch.steps(items)`.",
    )
