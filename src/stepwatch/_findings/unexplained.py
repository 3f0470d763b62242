"""Much of the loop goes to no known cause."""

from __future__ import annotations

from collections.abc import Iterator

from stepwatch._analysis import lines
from stepwatch._analysis.job import Job
from stepwatch._findings import thresholds
from stepwatch._findings.finding import Finding, where
from stepwatch._findings.ledger import Ledger
from stepwatch._runfile import phases
from stepwatch._units import percent

_MOST_LINES = 3

NO_VERDICT = Finding(
    kind="unexplained",
    message="Unexplained: no known cause fits this run.",
    advice="See the phases below.",
)


def find_on_the_device(job: Job, ledger: Ledger) -> Iterator[Finding]:
    """Claims the device's seconds that lie in no phase, so that no line is blamed for them."""
    if not job.unfollowed_s.any():
        return
    cost = ledger.claim(phases.OTHER, job.unfollowed_s)
    if ledger.severity(cost) == "severe":
        yield Finding(
            kind="unexplained",
            phase=phases.OTHER,
            cost_s=cost,
            severity="severe",
            message=f"Unexplained: {ledger.of_loop(cost)} is device work outside any phase, or a "
            "wait for a stream that stepwatch doesn't follow.",
            advice="Put that work in a `stepwatch.phase`, or use --exact, which sees all streams.",
        )


def find(job: Job, ledger: Ledger) -> Iterator[Finding]:
    """Finds much time outside any phase, beside a model that takes too little to be the verdict."""
    is_small = ledger.model_share < thresholds.MODEL_HOLDS_THE_LOOP
    seconds = ledger.left_s(phases.OTHER) - ledger.stepwatch_s
    if ledger.model_work and is_small and ledger.severity(seconds) == "severe":
        yield finding_of(job, ledger)


def finding_of(job: Job, ledger: Ledger) -> Finding:
    """Claims the time that no rule has explained, and names its lines."""
    model_s = sum(ledger.model_work.values())
    own = [name for name in ledger.phases if name == phases.OTHER or name not in phases.BUILT_IN]
    own = [name for name in own if not (model_s and name != phases.OTHER)]
    phase = max(own, key=ledger.left_s, default=None)
    spots = lines.hot_spots(job.samples_of(phase))[:_MOST_LINES] if phase else []
    of_loop = ledger.share(ledger.spent_s(phase or ""))
    cost = max(0.0, sum(ledger.claim(name) for name in own) - ledger.stepwatch_s)
    if model_s:
        message = f"the model takes only {percent(ledger.share(model_s))} of the loop, and code "
        message += f"outside any phase takes {percent(ledger.share(cost))}"
        advice = "`stepwatch report --source` shows the time of each line."
    else:
        message = f"no model work was seen in the steps, which take {ledger.of_loop(cost)}"
        message += f"; {ledger.data_wait_in_words()}"
        advice = "Mark forward, backward and optimizer with `stepwatch.phase` to split it."
    message += f"{ledger.own_time_in_words()}."
    if spots:
        each = (f"{one}, with {one.share.in_words(of_loop)} of the loop" for one in spots)
        message += f" Hot spots: {'; '.join(each)}."
    return Finding(
        kind="unexplained",
        phase=phase,
        cost_s=cost,
        severity=ledger.severity(cost) if model_s else None,
        where=where(spots[0] if spots else None),
        message=f"Unexplained: {message}",
        advice=advice,
    )
