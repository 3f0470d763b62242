"""The report on one screen."""

from __future__ import annotations

import io
import os
import textwrap
from typing import IO

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from stepwatch._analysis.summary import Data
from stepwatch._runfile import phases
from stepwatch._units import counted, duration, percent
from stepwatch._views import wording
from stepwatch._views.wording import plain

WIDTH = 80
HEIGHT = 24
_FEWEST_TREE_ROWS = 10
_NAME, _BAR, _LABEL = 24, 24, 10
_MOST_NOTES = 4
_NOTABLE = 0.02  # of the loop
_COLOURS = {
    phases.DATA: "yellow",
    phases.TRANSFER: "yellow",
    phases.VALIDATION: "magenta",
    phases.CHECKPOINT: "magenta",
    phases.COMPILE: "cyan",
    phases.SYNC: "red",
    **dict.fromkeys(phases.MODEL_WORK, "blue"),
}


def console_for(file: IO[str]) -> Console:
    """Any style is an escape code, so NO_COLOR turns off bold too."""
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


def show(report: Data, file: IO[str]) -> None:
    write(render(report, is_ascii_only(file)), file)


def as_text(report: Data) -> str:
    """ASCII bars: a string may be printed anywhere."""
    file = io.StringIO()
    file.writelines(line.plain.rstrip() + "\n" for line in render(report, ascii_only=True))
    return file.getvalue().rstrip("\n")


def render(report: Data, ascii_only: bool) -> list[Text]:
    state = wording.headline(report)
    name = fit(plain(report["name"]), WIDTH - len("stepwatch : ") - len(state)).rstrip()
    top = [Text.assemble(("stepwatch ", "dim"), (name, "bold"), f": {state}"), *_findings(report)]
    bottom = _facts(report) + _notes(report["notes"])
    # On a crowded screen, the lines that matter least give way to the tree.
    needed = len(top) + 2 + min(len(report["phases"]), _FEWEST_TREE_ROWS)
    for label in ("system", "workers", "threads", "ranks", "lines"):
        if needed + len(bottom) > HEIGHT:
            bottom = [line for line in bottom if not line.plain.startswith(f"{label:<{_LABEL}}")]
    room = max(_FEWEST_TREE_ROWS, HEIGHT - len(top) - len(bottom) - 2)
    return [*top, *_tree(report, room, ascii_only), *bottom]


def fit(text: str, width: int) -> str:
    return (
        set_cell_size(text, width)
        if cell_len(text) <= width
        else set_cell_size(text, width - 2) + ".."
    )


def wrapped(text: str, style: str = "", first: str = "", rest: str = "") -> list[Text]:
    lines = textwrap.wrap(plain(text), WIDTH, initial_indent=first, subsequent_indent=rest)
    return [Text(line, style) for line in lines]


def _findings(report: Data) -> list[Text]:
    verdict, *others = report["findings"]
    style = {"severe": "bold red", "moderate": "bold yellow"}.get(verdict["severity"], "bold")
    lines = wrapped(verdict["message"], style) + wrapped(
        wording.advice(verdict), first="  ", rest="  "
    )
    if hang := report["progress"]["hang"]:
        lines += map(Text, wording.stack(hang["stack"][-8:]))
    for finding in others[:2]:
        lines += wrapped(finding["message"], rest="  ")
    if len(others) > 2:
        lines.append(Text(f"{counted(len(others) - 2, 'more finding')}: see --markdown", "dim"))
    return lines


def _tree(report: Data, room: int, ascii_only: bool) -> list[Text]:
    rows = report["phases"]
    if not rows:
        return []
    basis = "of loop" if report["loop_s"] else "of run"
    lines = [Text(), Text(f"{'phase':<{_NAME}}{'total':>10}{'own':>10}{basis:>9}", "dim")]
    shown = rows if len(rows) <= room else _largest(rows, room - 1)
    for row in shown:
        path = row["path"]
        share = wording.loop_share(report, row)
        if not report["loop_s"] and report["wall_s"]:
            share = row["total_s"] / report["wall_s"]
        own = duration(row["own_s"]) if row["own_s"] != row["total_s"] else ""
        name = fit("  " * min(len(path) - 1, 6) + plain(path[-1]), _NAME)
        line = Text(
            f"{name}{duration(row['total_s']):>10}{own:>10}", "dim" if share is None else ""
        )
        if share is not None:
            colour = colour_of(phases.booked_phase(tuple(path)))
            line.append(f"{percent(share):>9}  ").append(bar(share, _BAR, ascii_only), colour)
        lines.append(line)
    if hidden := len(rows) - len(shown):
        lines.append(Text(f"{counted(hidden, 'smaller row')} left out: see --markdown", "dim"))
    return lines


def _largest(rows: list[Data], count: int) -> list[Data]:
    """Small built-in phases outlast other small rows. No parent is smaller than its child."""
    notable = _NOTABLE * sum(row["loop_s"] for row in rows if len(row["path"]) == 1)

    def weight(row: Data) -> tuple[bool, bool, float, int]:
        path = row["path"]
        is_built_in = len(path) == 1 and path[0] in phases.BUILT_IN
        return row["loop_s"] > notable, is_built_in, row["total_s"], -len(path)

    kept = {id(row) for row in sorted(rows, key=weight, reverse=True)[:count]}
    return [row for row in rows if id(row) in kept]


def bar(share: float, width: int, ascii_only: bool) -> str:
    if ascii_only:
        return "#" * round(share * width)
    whole, eighths = divmod(round(share * width * 8), 8)
    return "█" * whole + " ▏▎▍▌▋▊▉"[eighths].strip()


def _facts(report: Data) -> list[Text]:
    facts = wording.facts(report)
    if report["train"]["batch_s"] is not None:
        after_rate = sum(
            label in ("now", "killed", "cause", "work", "step", "rate") for label, _ in facts
        )
        facts.insert(after_rate, ("per batch", _per_batch(report)))
    lines = []
    for label, text in facts:
        for number, part in enumerate(
            textwrap.wrap(text, WIDTH - _LABEL, max_lines=2, placeholder=" ..")
        ):
            lines.append(Text.assemble((f"{'' if number else label:<{_LABEL}}", "dim"), part))
    return lines


def _per_batch(report: Data) -> str:
    """The first and the last epochs stand for a list that is too long."""
    text = f"{duration(report['train']['batch_s'])} over the run"
    times = [duration(e["batch_s"]) for e in report["epochs"] if e["batch_s"] is not None]
    if len(units := {time.rpartition(" ")[2] for time in times}) == 1 and " " in times[0]:
        return f"{text}; by epoch ({units.pop()}): {_elided([t.split()[0] for t in times], 16)}"
    return f"{text}; by epoch: {_elided(times, 10)}" if times else text


def _elided(items: list[str], most: int) -> str:
    if len(items) > most:
        items = [*items[:3], f".. {len(items) - 6:,} more ..", *items[-3:]]
    return ", ".join(items)


def _notes(notes: list[str]) -> list[Text]:
    if len(notes) > _MOST_NOTES:
        notes = [*notes[: _MOST_NOTES - 1], f"{len(notes) - _MOST_NOTES + 1} more: see --markdown"]
    label = f"{'note':<{_LABEL}}"
    return [line for note in notes for line in wrapped(note, "yellow", label, " " * _LABEL)]
