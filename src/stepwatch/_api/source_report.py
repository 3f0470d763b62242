"""What `report --source` shows."""

from __future__ import annotations

import os
from typing import Any

from stepwatch._api.report import Report


class Source:
    """A report's loop, line by line. The files are read now."""

    def __init__(self, report: Report) -> None:
        from stepwatch._analysis.source_lines import listing_of

        self._report, self._listing = report, listing_of(report._job)

    def to_dict(self) -> dict[str, Any]:
        from stepwatch._views.plain_data import plain_data

        return self._report.to_dict() | {"source": plain_data(self._listing)}

    def to_html(self, path: str | os.PathLike[str]) -> None:
        self._report.to_html(path)

    def __repr__(self) -> str:
        from stepwatch._views import annotated_source

        return annotated_source.as_text(self._listing)

    def _repr_markdown_(self) -> str:
        from stepwatch._views import annotated_source

        return annotated_source.as_markdown(self._listing)
