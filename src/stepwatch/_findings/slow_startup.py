"""Much time passes before the first step."""

from __future__ import annotations

from collections.abc import Iterator

from stepwatch._analysis import startup
from stepwatch._analysis.job import Job
from stepwatch._analysis.results import StartupRow
from stepwatch._findings import skipped_batches, thresholds
from stepwatch._findings.finding import Finding
from stepwatch._findings.ledger import Ledger
from stepwatch._runfile import phases
from stepwatch._runfile.format import SLOW_STARTUP_S
from stepwatch._units import duration, percent

_KIND = "slow-startup"
_STAGES = {"data": "building the data", "model": "building the model"}
_ADVICE = {
    startup.IMPORTS: "Keep the packages on a local disk, and import only what the job uses.",
    "data": "Cache the prepared data, or prepare each sample when it is loaded.",
    "model": "Keep the weights on a local disk, and skip initialising those that you load.",
}


def find(job: Job, ledger: Ledger) -> Iterator[Finding]:
    cost = job.time_s.get(phases.STARTUP, 0.0) - ledger.spent_s(phases.STARTUP)
    cost -= skipped_batches.before_the_loop_s(job) if job.first else 0.0
    if not job.first or cost < thresholds.MODERATE * (job.loop_s or 0.0):
        return
    stages = startup.by_stage(startup.startup_of(job.training, cost))
    own_s = sum(one.time_s for one in stages if one.stage != startup.IMPORTS)
    if own_s > SLOW_STARTUP_S or cost > thresholds.LONGEST_USUAL_STARTUP_S:
        usual = "Cache what the script prepares there, or load it lazily."
        yield Finding(
            kind=_KIND,
            phase=phases.STARTUP,
            cost_s=cost,
            severity="moderate",
            where=stages[0].where if stages else None,
            message=f"Slow startup: {duration(cost)} before the first step, or "
            f"{percent(cost / (job.wall_s or cost))} of the run."
            + f" Breakdown: {in_words(stages)}."
            * bool(stages),
            advice=_ADVICE.get(stages[0].stage, usual) if stages else usual,
        )


def in_words(stages: list[StartupRow]) -> str:
    return ", ".join(
        f"{_STAGES.get(one.stage, one.stage)} {duration(one.time_s)}"
        + f" ({one.where})" * bool(one.where)
        for one in stages
        if one.time_s >= thresholds.MODERATE * stages[0].time_s
    )


def is_brief(finding: Finding) -> bool:
    """Whether it is a slow startup that is worth reporting, but not as the verdict."""
    return finding.kind == _KIND and (finding.cost_s or 0.0) <= thresholds.LONGEST_USUAL_STARTUP_S
