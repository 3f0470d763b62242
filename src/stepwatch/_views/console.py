"""Text for any terminal: narrow, without colour, or ASCII only."""

from __future__ import annotations

import os
import textwrap
from collections.abc import Sequence
from typing import IO

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from stepwatch._runfile import phases
from stepwatch._views.wording import plain

WIDTH = 80
_LABEL = 10  # columns for the label of a line
_COLOURS = {
    phases.DATA: "yellow",
    phases.TRANSFER: "yellow",
    phases.ROLLOUT: "green",
    phases.GENERATE: "green",
    phases.VALIDATION: "magenta",
    phases.CHECKPOINT: "magenta",
    phases.COMPILE: "cyan",
    phases.SYNC: "red",
    **dict.fromkeys(phases.MODEL_WORK, "blue"),
}


def console_for(file: IO[str]) -> Console:
    """Returns a console without markup. Any style is an escape code, so NO_COLOR ends bold too."""
    return Console(
        file=file,
        color_system=None if os.environ.get("NO_COLOR") else "auto",
        force_jupyter=False,
        highlight=False,
        markup=False,
        emoji=False,
        soft_wrap=True,
    )


def write(lines: list[Text], file: IO[str]) -> None:
    console = console_for(file)
    with console.capture() as capture:
        for line in lines:
            line.rstrip()
            console.print(line)
    file.write(encodable(capture.get(), file))
    file.flush()


def encodable(text: str, file: IO[str]) -> str:
    encoding = getattr(file, "encoding", None) or "utf-8"
    return text.encode(encoding, "replace").decode(encoding)


def is_ascii_only(file: IO[str]) -> bool:
    # Python takes the C locale for UTF-8; the terminal behind it may not.
    locale = os.environ.get("LC_ALL") or os.environ.get("LC_CTYPE") or os.environ.get("LANG")
    return (
        encodable("█", file) != "█" or locale in ("C", "POSIX") or os.environ.get("TERM") == "dumb"
    )


def colour_of(phase: str) -> str:
    return _COLOURS.get(phase, "")


def fit(text: str, width: int) -> str:
    """Returns the text, padded or cut to exactly so many cells."""
    return (
        set_cell_size(text, width)
        if cell_len(text) <= width
        else set_cell_size(text, width - 2) + ".."
    )


def widths_of(rows: Sequence[Sequence[str]]) -> list[int]:
    return [max(map(cell_len, column)) for column in zip(*rows, strict=True)]


def table_row(cells: Sequence[str], aligns: str, widths: Sequence[int], gap: str = "  ") -> str:
    """Returns the cells, each padded to its width. `aligns` has "<" or ">" for each."""
    padded = (
        cell + room if align == "<" else room + cell
        for cell, align, width in zip(cells, aligns, widths, strict=True)
        for room in [" " * (width - cell_len(cell))]
    )
    return gap.join(padded)


def labelled(
    label: str, text: str, most_lines: int | None = None, wraps: bool = True
) -> list[Text]:
    """Returns a text beside its label, in as many lines as it takes."""
    parts = [plain(text)]
    if wraps:
        parts = textwrap.wrap(plain(text), WIDTH - _LABEL, max_lines=most_lines, placeholder=" ..")
    return [
        Text.assemble((f"{'' if number else label:<{_LABEL}}", "dim"), part)
        for number, part in enumerate(parts)
    ]


def wrapped(text: str, style: str = "", first: str = "", rest: str = "") -> list[Text]:
    lines = textwrap.wrap(plain(text), WIDTH, initial_indent=first, subsequent_indent=rest)
    return [Text(line, style) for line in lines]


def bar(share: float, width: int, ascii_only: bool) -> str:
    if ascii_only:
        return "#" * round(share * width)
    whole, eighths = divmod(round(share * width * 8), 8)
    return "█" * whole + " ▏▎▍▌▋▊▉"[eighths].strip()
