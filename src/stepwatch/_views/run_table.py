"""The table of `stepwatch list`."""

from __future__ import annotations

import time

from rich.text import Text

from stepwatch._analysis.history import ListedRun, RunList
from stepwatch._units import duration
from stepwatch._views.console import table_row, widths_of
from stepwatch._views.wording import plain


def started(run: ListedRun) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(run.started_at or 0))


def commit(run: ListedRun) -> str:
    """Returns it as git abbreviates it, with a plus for uncommitted changes."""
    return plain(run.commit or "")[:7] + "+" * bool(run.dirty)


def render(listed: RunList, by_path: bool) -> list[Text]:
    """A run outside the usual folder goes by its path, since its name wouldn't find it."""
    rows = [["started", "name", "status", "wall", "steps", "step", "commit", "verdict"]]
    for run in listed.runs:
        wall, step = ("-" if one is None else duration(one) for one in (run.wall_s, run.step_s))
        name, steps = plain(run.path if by_path else run.name), f"{run.steps:,}"
        rows.append(
            [started(run), name, str(run.status), wall, steps, step, commit(run), run.verdict]
        )
    widths = widths_of(rows)
    header, *lines = (table_row(row, "<<<>>><<", widths) for row in rows)
    problems = [Text(f"unreadable: {plain(cause)}", "yellow") for cause in listed.unreadable]
    return [Text(header, "dim"), *map(Text, lines), *problems]
