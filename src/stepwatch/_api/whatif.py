"""`Report.whatif`."""

from __future__ import annotations

import math
from collections.abc import Mapping

from stepwatch._analysis.data import SCHEMA
from stepwatch._analysis.run import Run
from stepwatch._analysis.whatif import rank_whatif
from stepwatch._analysis.whatif.prediction import Change
from stepwatch._api.result import Result
from stepwatch._findings import too_little_data
from stepwatch._recorder import checks
from stepwatch._runfile import phases

_MOST_WORKERS = 1024


class WhatIf(Result):
    """The loop's predicted time after a change."""

    _view = "whatif"

    def __init__(
        self,
        run: Run,
        workers: int | None,
        faster: Mapping[str, float] | None,
        without_straggler: bool,
    ) -> None:
        change = Change(checks.optional_count("workers", workers), _checked(faster or {}))
        if change.workers is None and not change.faster and not without_straggler:
            raise ValueError("whatif needs a change: a number of workers, or a faster phase")
        if (change.workers or 0) > _MOST_WORKERS:
            raise ValueError(f"workers must be at most {_MOST_WORKERS}, not {workers}")
        for doubt in too_little_data.find(run):
            raise ValueError(f"there is no prediction. {doubt.message}")
        _check_phases(run, change)
        if without_straggler and run.waits is None:
            raise ValueError("a run of one rank has no straggler")
        late = run.straggler.ranks if without_straggler and run.straggler else []
        asked: dict[str, object] = {"workers": change.workers, "faster": dict(change.faster)}
        asked["without_ranks"] = late if without_straggler else None
        predicted = rank_whatif.predict(run, change, without_straggler).to_dict()
        super().__init__({"schema": SCHEMA, "name": run.name, **asked, **predicted})


def _checked(faster: Mapping[str, float]) -> dict[str, float]:
    if not isinstance(faster, Mapping):
        raise TypeError(f'faster must be a dict such as {{"forward": 2}}, not {faster!r}')
    for phase, factor in faster.items():
        if not (hasattr(factor, "__float__") and 0 < float(factor) < math.inf):
            raise ValueError(f"the factor for {phase} must be a positive number, not {factor!r}")
    return {phase: float(factor) for phase, factor in faster.items()}


def _check_phases(run: Run, change: Change) -> None:
    known = {
        name: None for path in run.cycles.process.loop_own_times for name in path or [phases.OTHER]
    }
    if known.keys() & set(phases.MODEL_WORK):
        known[phases.COMPUTE] = None
    for phase in change.faster:
        if phase not in known:
            raise ValueError(f"this run's loop has no phase {phase!r}: it has {', '.join(known)}")
    if change.workers is not None and phases.DATA not in known:
        raise ValueError("no loader was seen in this run: wrap yours in `stepwatch.steps`")
