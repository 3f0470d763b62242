"""`report --source`: the loop's source, with each line's share of the time in the margin."""

from __future__ import annotations

import os
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass

from stepwatch._analysis.source_lines import Excerpt, Listing
from stepwatch._units import counted, duration, percent
from stepwatch._views.console import WIDTH, fit, table_row
from stepwatch._views.wording import plain

_MARGIN = 18  # columns for the phases


@dataclass(frozen=True)
class SourceRow:
    """A line of source, or with no number the place of lines that are left out."""

    number: int | None
    text: str
    share: float = 0.0
    time_s: float = 0.0
    phases: str = ""


def summary(listing: Listing) -> str:
    if not listing.excerpts:
        return "No line of the loop was sampled: it is too short, or none of it is your own code."
    text = f"Each line's share of the loop ({duration(listing.loop_s)}), including what it calls. "
    text += f"The phases are timed; {counted(listing.samples, 'stack sample')} split them by line."
    if listing.unsampled_s >= 0.005 * listing.loop_s:
        text += f" {percent(listing.unsampled_s / listing.loop_s)} is in phases that got no sample."
    return text


def title(excerpt: Excerpt) -> str:
    name = os.path.basename(excerpt.file)
    text = name if excerpt.function == "<module>" else f"{name}, in {excerpt.function}"
    return plain(f"{text}: the file {excerpt.problem}" if excerpt.problem else text)


def rows(listing: Listing, excerpt: Excerpt) -> Iterator[SourceRow]:
    texts = textwrap.dedent("\n".join(line.text.expandtabs(4) for line in excerpt.lines)).split(
        "\n"
    )
    before = None
    for line, text in zip(excerpt.lines, texts, strict=True):
        if before is not None and line.number > before + 1 and not excerpt.problem:
            yield SourceRow(None, "...")
        share, before = line.time_s / listing.loop_s, line.number
        yield SourceRow(line.number, plain(text), share, line.time_s, plain(", ".join(line.phases)))


def as_text(listing: Listing) -> str:
    lines = textwrap.wrap(summary(listing), WIDTH)
    for excerpt in listing.excerpts:
        lines += ["", title(excerpt)]
        for row in rows(listing, excerpt):
            share = percent(row.share) if row.share else ""
            cells = share, fit(row.phases, _MARGIN), str(row.number or "")
            margin = table_row(cells, "><>", (4, _MARGIN, 4), gap=" ")
            lines.append(f"{margin}  {row.text}".rstrip())
    return "\n".join(lines)


def as_markdown(listing: Listing) -> str:
    """Returns the listing as an indented block, which no source text can end."""
    return textwrap.indent(as_text(listing), "    ") + "\n"
