"""The answer to a user's `whatif`, unless the question or the run allows none."""

from __future__ import annotations

import math
from collections.abc import Mapping

from stepwatch._analysis.job import Job
from stepwatch._analysis.results import SCHEMA
from stepwatch._analysis.whatif import rank_whatif
from stepwatch._analysis.whatif.prediction import Answer, Change
from stepwatch._findings import too_little_data
from stepwatch._findings.ledger import Ledger
from stepwatch._runfile import phases

_MOST_WORKERS = 1024
_LEAST_FACTOR = 1e-6  # far below it, the predicted times overflow


def answer_of(
    job: Job, workers: int | None, faster: Mapping[str, float], without_straggler: bool
) -> Answer:
    """Returns the loop's predicted time after a change. Raises ValueError or TypeError."""
    change = Change(workers, _checked(faster))
    if workers is None and not change.faster and not without_straggler:
        raise ValueError("whatif needs a change: a number of workers, or a faster phase")
    if (workers or 0) > _MOST_WORKERS:
        raise ValueError(f"workers must be at most {_MOST_WORKERS}, not {workers}")
    for finding in too_little_data.find(job, Ledger(job)):
        raise ValueError(f"there is no prediction. {finding.message}")
    _check_phases(job, change)
    if without_straggler and job.waits is None:
        raise ValueError("a run of one rank has no straggler")
    late = job.straggler.ranks if without_straggler and job.straggler else []
    return Answer(
        **vars(rank_whatif.predict(job, change, without_straggler)),
        schema=SCHEMA,
        name=job.name,
        workers=workers,
        faster=dict(change.faster),
        without_ranks=late if without_straggler else None,
    )


def _checked(faster: Mapping[str, float]) -> dict[str, float]:
    if not isinstance(faster, Mapping):
        raise TypeError(f'faster must be a dict such as {{"forward": 2}}, not {faster!r}')
    for phase, factor in faster.items():
        if not (hasattr(factor, "__float__") and 0 < float(factor) < math.inf):
            raise ValueError(f"the factor for {phase} must be a positive number, not {factor!r}")
        if float(factor) < _LEAST_FACTOR:
            raise ValueError(
                f"the factor for {phase} must be at least {_LEAST_FACTOR:f}, not {factor!r}"
            )
    return {phase: float(factor) for phase, factor in faster.items()}


def _check_phases(job: Job, change: Change) -> None:
    known = {
        name: None for path in job.training.table.loop_own_times for name in path or [phases.OTHER]
    }
    if known.keys() & set(phases.MODEL_WORK):
        known[phases.COMPUTE] = None
    for phase in change.faster:
        if phase not in known:
            raise ValueError(f"this run's loop has no phase {phase!r}: it has {', '.join(known)}")
    if change.workers is not None and phases.DATA not in known:
        raise ValueError("no loader was seen in this run: wrap yours in `stepwatch.steps`")
