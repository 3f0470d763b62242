"""`compare`."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from stepwatch._api.record import Run
from stepwatch._api.report import Report, load
from stepwatch._api.result import Result
from stepwatch._api.shield import shielded
from stepwatch._runfile import folders

if TYPE_CHECKING:
    from stepwatch._analysis.comparisons.compared import Compared  # noqa: F401
    from stepwatch._analysis.comparisons.run_pace import RunPace


class Comparison(Result["Compared"]):
    """B's time over A's, for equal work."""

    _view = "comparison_sheet"


@shielded()
def compare(a: Any, b: Any, *, unit: str | None = None) -> Comparison:
    """Tells whether B is faster than A. See docs/compare.md.

    Each side is a run's name or folder, a folder of several runs, a report, or a list of these.
    `unit` is what counts as equal work: "step", "sample" or "token".
    """
    from stepwatch._analysis.comparisons import comparison

    notes: list[str] = []
    sides = [paces_of(side, label, notes) for side, label in ((a, "A"), (b, "B"))]
    return Comparison(comparison.compare(sides[0], sides[1], False, notes, unit))


def paces_of(side: Any, label: str, notes: list[str]) -> list[RunPace]:
    from stepwatch._analysis.comparisons.run_pace import pace_of
    from stepwatch._analysis.table.warmup import FEWEST_STEADY_STEPS

    paces, given = [], os.fspath(side) if isinstance(side, (str, os.PathLike)) else ""
    for report in _reports(side):
        run = report._job
        if pace := pace_of(run):
            paces.append(dataclasses.replace(pace, label=given))
            if run.status != "finished":
                notes.append(f"{label}'s run didn't finish: it is {run.status}")
        else:
            too_few = f"fewer than {FEWEST_STEADY_STEPS} steady steps"
            notes.append(f"{label}'s run {run.name} has {too_few}")
    return paces


def _reports(side: Any) -> Iterator[Report]:
    if isinstance(side, (Report, Run)):
        yield side if isinstance(side, Report) else side.report()
    elif isinstance(side, (list, tuple)) and side:
        for one in side:
            yield from _reports(one)
    elif isinstance(side, (str, os.PathLike)):
        path = os.path.expanduser(side)
        holds_runs = os.path.isdir(path) and not folders.files_of(path)
        yield from map(load, (holds_runs and folders.all_runs(path)) or [path])
    else:
        raise TypeError(f"compare() needs runs' names, folders or reports, not {side!r}")
