"""The runs in a folder, each as one row. A finished run's row is kept beside it."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import typing

from stepwatch._analysis.history import ListedRun, RunList
from stepwatch._analysis.results import SCHEMA
from stepwatch._api.report import Report, read_report
from stepwatch._runfile import folders, notes
from stepwatch._runfile.format import RELEASE, RunFileError

_SAVED = ".listed.json"

Sizes = dict[str, int]


def runs_in(folder: str | None) -> RunList:
    """Returns them oldest first."""
    rows, unreadable = [], []
    for run in [folder] if folder and folders.files_of(folder) else folders.all_runs(folder):
        try:
            sizes = sizes_of(run)
            if (row := _saved(run, sizes)) is None:
                row = save(read_report(run), run, sizes)
            rows.append(dataclasses.replace(row, path=run))
        except RunFileError as error:
            unreadable.append(str(error))
    return RunList(SCHEMA, rows, unreadable)


def sizes_of(folder: str) -> Sizes:
    """Returns the size of each of a run's files. They only grow, so the same sizes mean no news."""
    try:
        return {os.path.basename(one): os.path.getsize(one) for one in folders.files_of(folder)}
    except OSError:
        return {}


def _row_of(loaded: Report, folder: str) -> ListedRun:
    report, process = loaded._data, loaded._job.noted(notes.Process)
    memory = report.memory.device or report.memory.host
    machine = process.cpu, process.cores, report.device and report.device.name, len(report.ranks)
    return ListedRun(
        started_at=report.started_at,
        name=report.name,
        path=folder,
        status=report.status,
        wall_s=report.wall_s,
        steps=report.train.steps or 0,
        step_s=report.train.step_s.mean,
        peak_bytes=memory.peak_bytes if memory else None,
        commit=report.git.commit,
        dirty=report.git.dirty,
        machine="{}, {} cores, device {}, {} ranks".format(*machine),
        verdict=report.verdict.kind,
    )


def _saved(folder: str, sizes: Sizes) -> ListedRun | None:
    """Returns the row that this release saved when the run's files had these sizes."""
    with contextlib.suppress(OSError, ValueError, TypeError, KeyError, RecursionError):
        with open(os.path.join(folder, _SAVED), "rb") as file:
            release, then, values = json.load(file)
        kinds = typing.get_type_hints(ListedRun).items()
        if (release, then) == (RELEASE, sizes) and all(isinstance(values[n], k) for n, k in kinds):
            return ListedRun(**values)
    return None


def save(report: Report, folder: str, sizes: Sizes) -> ListedRun:
    """Returns a run's row, and keeps it if the run is over and its folder is stepwatch's own."""
    row = _row_of(report, folder)
    if row.status != "running" and sizes and folders.is_own(row.path):
        path = os.path.join(row.path, _SAVED)
        with contextlib.suppress(OSError, ValueError):
            with contextlib.suppress(FileNotFoundError):
                os.remove(path)  # it might be a link
            with open(path, "x", encoding="utf-8") as file:
                json.dump([RELEASE, sizes, vars(row)], file)
    return row
