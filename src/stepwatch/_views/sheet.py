"""A short result, laid out once for terminals, Markdown and HTML."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass, field

from rich.cells import cell_len

from stepwatch._views import markdown
from stepwatch._views.console import LABEL, WIDTH, fit
from stepwatch._views.wording import plain


@dataclass(frozen=True)
class Bar:
    """For the HTML page: seconds, with their range and the phase that gives the colour."""

    label: str
    seconds: float
    interval: tuple[float, float] | None = None
    phase: str | None = None


@dataclass(frozen=True)
class Sheet:
    title: str
    verdict: str
    header: list[str] = field(default_factory=list)  # the first column is text; others, figures
    rows: list[list[str]] = field(default_factory=list)
    facts: list[tuple[str, str]] = field(default_factory=list)
    bars: list[Bar] = field(default_factory=list)

    def as_text(self) -> str:
        lines = textwrap.wrap(plain(f"stepwatch {self.title}"), WIDTH)
        lines += textwrap.wrap(plain(self.verdict), WIDTH)
        if self.rows:
            lines += ["", *self._table()]
        for label, text in self.facts:
            first, rest = f"{label:<{LABEL}}", " " * LABEL
            lines += textwrap.wrap(plain(text), WIDTH, initial_indent=first, subsequent_indent=rest)
        return "\n".join(lines)

    def _table(self) -> list[str]:
        rows = [[plain(cell) for cell in row] for row in (self.header, *self.rows)]
        first, *widths = (max(map(cell_len, column)) + 2 for column in zip(*rows, strict=True))
        first = max(12, min(first - 2, WIDTH - sum(widths)))
        return [
            (fit(name, first) + "".join(map(str.rjust, cells, widths))).rstrip()
            for name, *cells in rows
        ]

    def as_markdown(self) -> str:
        escape = markdown.escape
        blocks = [f"## stepwatch {escape(self.title)}", f"**{escape(self.verdict)}**"]
        if self.rows:
            blocks.append(markdown.table(self.header, ([*map(escape, r)] for r in self.rows)))
        facts = (f"- {label.capitalize()}: {escape(text)}" for label, text in self.facts)
        return "\n\n".join(filter(None, [*blocks, "\n".join(facts)])) + "\n"
