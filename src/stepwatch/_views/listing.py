"""The table of `stepwatch list`."""

from __future__ import annotations

import time

from rich.text import Text

from stepwatch._analysis.data import Data
from stepwatch._units import duration
from stepwatch._views.console import fit
from stepwatch._views.wording import plain

_ROW = "{:<16}  {}  {:<11} {:>8} {:>9}  {}"
_NAME = 12


def render(reports: list[Data], unreadable: list[str]) -> list[Text]:
    width = max([_NAME, *(len(report["name"]) for report in reports)])
    header = _ROW.format("started", fit("name", width), "status", "wall", "steps", "verdict")
    rows = [
        _ROW.format(
            time.strftime("%Y-%m-%d %H:%M", time.localtime(report["started_at"] or 0)),
            fit(plain(report["name"]), width),
            report["status"],
            "-" if report["wall_s"] is None else duration(report["wall_s"]),
            f"{report['train']['steps'] or 0:,}",
            report["findings"][0]["kind"],
        )
        for report in reports
    ]
    problems = [Text(f"unreadable: {plain(cause)}", "yellow") for cause in unreadable]
    return [Text(header, "dim"), *map(Text, rows), *problems]
