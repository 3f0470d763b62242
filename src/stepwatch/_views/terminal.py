"""The report on one screen."""

from __future__ import annotations

from collections.abc import Iterator
from typing import IO, NamedTuple

from rich.text import Text

from stepwatch._analysis.results import PhaseRow
from stepwatch._findings.job_report import JobReport
from stepwatch._runfile import phases
from stepwatch._units import counted, duration, percent
from stepwatch._views import wording
from stepwatch._views.console import (
    WIDTH,
    bar,
    colour_of,
    fit,
    is_ascii_only,
    labelled,
    table_row,
    wrapped,
    write,
)
from stepwatch._views.wording import plain

HEIGHT = 24
_TREE_HEADING = 2  # lines
_NAME, _BAR = 24, 24
_COLUMNS = "<>>>", (_NAME, 8, 8, 7)
_MOSTLY = 0.8
_NOTABLE, _NOTABLE_OUTSIDE = 0.02, 0.1  # of the loop, and of the whole run


class _Layout(NamedTuple):
    tree_rows: int = 10  # at least: the tree takes whatever room is left
    other_findings: int = 2
    notes: int = 4
    without: tuple[str, ...] = ()  # labels of facts


def show(report: JobReport, file: IO[str]) -> None:
    write(render(report, is_ascii_only(file)), file)


def as_text(report: JobReport) -> str:
    """Returns the screen in ASCII, since a string may be printed anywhere."""
    return "\n".join(line.plain.rstrip() for line in render(report, ascii_only=True))


def render(report: JobReport, ascii_only: bool) -> list[Text]:
    """Returns the fullest layout of the report that fits one screen."""
    state = wording.headline(report)
    name = fit(plain(report.name), WIDTH - len("stepwatch : ") - len(state)).rstrip()
    title = Text.assemble(("stepwatch ", "dim"), (name, "bold"), f": {state}")
    facts = [(label, labelled(label, text, most_lines=2)) for label, text in wording.facts(report)]

    def screen(layout: _Layout) -> list[Text]:
        top = [title, *_findings(report, layout.other_findings)]
        kept = [line for label, lines in facts if label not in layout.without for line in lines]
        bottom = kept + _notes(report.notes, layout.notes)
        room = max(layout.tree_rows, HEIGHT - len(top) - len(bottom) - _TREE_HEADING)
        return [*top, *_tree(report, room, ascii_only), *bottom]

    layouts = _ever_tighter(report.device is not None)
    fitting = (lines for lines in map(screen, layouts) if len(lines) <= HEIGHT)
    # If it must scroll anyway, as a hang's stack can make it, cutting gains nothing.
    return next(fitting, None) or screen(_Layout())


def _ever_tighter(has_a_device: bool) -> Iterator[_Layout]:
    """Yields layouts that each leave out more, starting with what matters least."""
    layout = _Layout()
    yield layout
    for label in ("system", "workers", "threads", "ranks", "lines"):
        yield (layout := layout._replace(without=(*layout.without, label)))
    for label in ("own cost", "startup", "flops"):
        yield (layout := layout._replace(without=(*layout.without, label)))
    if not has_a_device:  # whose memory is what stops most jobs
        yield (layout := layout._replace(without=(*layout.without, "memory")))
    yield (layout := layout._replace(tree_rows=6))
    yield (layout := layout._replace(other_findings=1))
    yield (layout := layout._replace(other_findings=0))
    yield (layout := layout._replace(tree_rows=4))
    for label in ("memory", "per batch", "compiled", "metrics", "inferred"):
        yield (layout := layout._replace(without=(*layout.without, label)))
    yield layout._replace(notes=2)


def _findings(report: JobReport, most_others: int) -> list[Text]:
    verdict, *others = report.findings
    style = {"severe": "bold red", "moderate": "bold yellow"}.get(verdict.severity or "", "bold")
    lines = wrapped(wording.failure(report.error), "bold red")[:3] if report.error else []
    lines += wrapped(verdict.message, style)
    lines += wrapped(wording.advice(verdict), first="  ", rest="  ")
    if hang := report.progress.hang:
        lines += map(Text, wording.stack(hang.stack[-8:]))
    for finding in others[:most_others]:
        # After the healthy verdict, this is all that there is to do.
        is_next = finding is others[0] and not verdict.severity
        text = f"{finding.message} {wording.advice(finding)}" if is_next else finding.message
        lines += wrapped(text, rest="  ")
    if hidden := len(others[most_others:]):
        lines.append(Text(f"{counted(hidden, 'more finding')}: see --markdown", "dim"))
    return lines


def _tree(report: JobReport, room: int, ascii_only: bool) -> list[Text]:
    rows = report.phases
    if not rows:
        return []
    basis = "of loop" if report.loop_s else "of run"
    lines = [Text(), Text(table_row(("phase", "total", "own", basis), *_COLUMNS), "dim")]
    shown = rows if len(rows) <= room else _largest(rows, room - 1)
    for row in shown:
        path = row.path
        share = wording.loop_share(report, row)
        if not report.loop_s and report.wall_s:
            share = row.total_s / report.wall_s
        own = duration(row.own_s) if row.own_s != row.total_s else ""
        name = fit("  " * min(len(path) - 1, 6) + plain(path[-1]), _NAME)
        cells = name, duration(row.total_s), own, "" if share is None else percent(share)
        line = Text(table_row(cells, *_COLUMNS), "dim" if share is None else "")
        if share is not None:
            colour = colour_of(phases.booked_phase(tuple(path)))
            if 0 < row.loop_s < _MOSTLY * row.total_s:
                line.append(f"  {duration(row.loop_s)} of it in the loop", "dim")
            else:
                line.append("  ").append(bar(share, _BAR, ascii_only), colour)
        lines.append(line)
    if hidden := len(rows) - len(shown):
        lines.append(Text(f"{counted(hidden, 'smaller row')} left out: see --markdown", "dim"))
    return lines


def _largest(rows: list[PhaseRow], count: int) -> list[PhaseRow]:
    """Returns the rows to keep, in order. Small built-in phases outlast other small rows."""
    outermost = [row for row in rows if len(row.path) == 1]
    loop_s, wall_s = sum(row.loop_s for row in outermost), sum(row.total_s for row in outermost)

    def weight(row: PhaseRow) -> tuple[int, bool, float, int]:
        path = row.path
        is_built_in = len(path) == 1 and path[0] in phases.BUILT_IN
        is_large = row.loop_s > _NOTABLE_OUTSIDE * loop_s
        is_notable = row.loop_s > _NOTABLE * loop_s or row.total_s > _NOTABLE_OUTSIDE * wall_s
        return is_large + is_notable, is_built_in and not is_notable, row.total_s, -len(path)

    kept = {id(row) for row in sorted(rows, key=weight, reverse=True)[:count]}
    return [row for row in rows if id(row) in kept]


def _notes(notes: list[str], most: int) -> list[Text]:
    if len(notes) > most:
        notes = [*notes[: most - 1], f"{len(notes) - most + 1} more: see --markdown"]
    return [Text(line.plain, "yellow") for note in notes for line in labelled("note", note)]
