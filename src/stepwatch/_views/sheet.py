"""A short result, laid out once for terminals, Markdown and HTML."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass, field

from stepwatch._views import markdown
from stepwatch._views.console import WIDTH, fit, labelled, table_row, widths_of
from stepwatch._views.wording import plain


@dataclass(frozen=True)
class Bar:
    """For the HTML page: seconds, with their range and the phase that gives the colour."""

    label: str
    seconds: float
    interval: tuple[float, float] | None = None
    phase: str | None = None
    bytes: int | None = None  # for a second chart


@dataclass(frozen=True)
class Sheet:
    title: str
    verdict: str
    header: list[str] = field(default_factory=list)  # the first column is text; others, figures
    rows: list[list[str]] = field(default_factory=list)
    facts: list[tuple[str, str]] = field(default_factory=list)
    bars: list[Bar] = field(default_factory=list)
    to_copy: tuple[str, ...] = ()  # the labels of facts that must stay on one line

    def as_text(self) -> str:
        lines = textwrap.wrap(plain(f"stepwatch {self.title}"), WIDTH)
        lines += textwrap.wrap(plain(self.verdict), WIDTH)
        if self.rows:
            lines += ["", *self._table()]
        for label, text in self.facts:
            lines += (one.plain for one in labelled(label, text, wraps=label not in self.to_copy))
        return "\n".join(lines)

    def _table(self) -> list[str]:
        rows = [[plain(cell) for cell in row] for row in (self.header, *self.rows)]
        first, *others = widths_of(rows)
        first = max(12, min(first, WIDTH - sum(width + 2 for width in others)))
        aligns = "<" + ">" * len(others)
        return [
            table_row([fit(name, first), *cells], aligns, [first, *others]).rstrip()
            for name, *cells in rows
        ]

    def as_markdown(self) -> str:
        escape = markdown.escape
        blocks = [f"## stepwatch {escape(self.title)}", f"**{escape(self.verdict)}**"]
        if self.rows:
            blocks.append(markdown.table(self.header, ([*map(escape, r)] for r in self.rows)))
        facts = (f"- {label.capitalize()}: {escape(text)}" for label, text in self.facts)
        return "\n\n".join(filter(None, [*blocks, "\n".join(facts)])) + "\n"
