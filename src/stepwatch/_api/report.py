"""A run's report. NumPy and rich are imported only when one is made."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Mapping
from typing import IO, TYPE_CHECKING, Any

from stepwatch._api.shield import shielded
from stepwatch._recorder import faults
from stepwatch._runfile import folders
from stepwatch._runfile.format import RunFileError

if TYPE_CHECKING:
    from stepwatch._analysis.process import ReadProcess
    from stepwatch._api.predict import WhatIf
    from stepwatch._runfile.reader import RunFiles

_SHORTEST_REST_S, _IDLE_FACTOR = 1.0, 10


class Report:
    """Where a run's time went. It prints as one screen, and shows in a notebook."""

    @shielded()
    def __init__(self, files: RunFiles, read: ReadProcess | None = None) -> None:
        from stepwatch._analysis.job import Job
        from stepwatch._findings.job_report import report_of

        self._job = Job(files, read) if read else Job(files)
        self._data = report_of(self._job, faults.report)

    def to_dict(self) -> dict[str, Any]:
        """What `stepwatch report --json` prints."""
        from stepwatch._views.plain_data import plain_data

        data: dict[str, Any] = plain_data(self._data)
        return data

    @shielded()
    def whatif(
        self,
        *,
        workers: int | None = None,
        faster: Mapping[str, float] | None = None,
        without_straggler: bool = False,
    ) -> WhatIf:
        """Predicts the loop after a change. See docs/tune.md."""
        from stepwatch._api.predict import WhatIf

        return WhatIf(self._job.with_every_step(), workers, faster, without_straggler)

    @shielded()
    def to_html(self, path: str | os.PathLike[str]) -> None:
        """Writes one page that works offline."""
        from stepwatch._views.html import page

        page.save(page.of_run(self._job, self._data), path)

    @shielded()
    def to_pandas(self) -> Any:
        """A data frame with one row a step. See docs/exports.md."""
        from stepwatch._views.exports.data_frames import to_pandas
        from stepwatch._views.exports.dispatch import require_steps

        require_steps(self._job)
        return to_pandas(self._job.with_every_step())

    @shielded()
    def export(
        self, to: str, path: str | os.PathLike[str] | None = None, *, steps: range | None = None
    ) -> str:
        """As `stepwatch export` does. Returns the path, by default one in the run's folder."""
        from stepwatch._views.exports.dispatch import export

        return export(self._job, to, path, steps)

    @shielded()
    def _repr_html_(self) -> str:
        from stepwatch._views.html import page

        return page.inline_report(self._data)

    @shielded()
    def __repr__(self) -> str:
        from stepwatch._views import terminal

        return terminal.as_text(self._data)

    @shielded()
    def _repr_markdown_(self) -> str:
        from stepwatch._views import markdown

        return markdown.render(self._data)

    @shielded()
    def _show(self, file: IO[str]) -> None:
        from stepwatch._views import terminal

        terminal.show(self._data, file)


def load(run: str | os.PathLike[str] | None = None) -> Report:
    """The report of a run, given by its folder or its name; by default, of the latest.

    Raises `RunFileError` if there is no such run, or nothing of it can be read.
    """
    return read_report(folders.resolve(run))


def read_report(path: str, read: ReadProcess | None = None) -> Report:
    """As `load`, for a path. `read` may be that of `Readers`, which know most of the run."""
    from stepwatch._runfile.reader import RunFiles

    files = RunFiles(path)
    try:
        return Report(files, read)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        # Checksums catch damage, but not a file that was made wrong.
        raise RunFileError(f"{path} holds records that make no sense: {error!r}") from error


def reloaded(report: Report, path: str) -> Iterator[Report]:
    """Fresh reports until the run ends. A long run is read less often, to spare its machine."""
    from stepwatch._analysis.process import Readers

    rest, readers = _SHORTEST_REST_S, Readers()
    while report._data.status == "running":
        time.sleep(rest)
        began = time.monotonic()
        report = read_report(path, readers.read)
        rest = rest_after(time.monotonic() - began)  # not counting a wait for a tracker's server
        yield report


def rest_after(reading_s: float) -> float:
    return max(_SHORTEST_REST_S, _IDLE_FACTOR * reading_s)


def report_of_nothing(name: str, why: str) -> Report:
    from dataclasses import replace

    from stepwatch._runfile.reader import RunFiles

    report = Report(RunFiles(None))
    verdict = replace(report._data.findings[0], advice=why)
    report._data = replace(report._data, name=name, findings=[verdict])
    return report
