"""The whole report as Markdown, with nothing left out for room."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from stepwatch._analysis.results import LineRow, PhaseRow
from stepwatch._findings.job_report import JobReport
from stepwatch._units import duration, percent
from stepwatch._views import wording


def escape(text: object) -> str:
    return re.sub(r"([\\`*\[\]<>|&#~$!]|(?<!\w)_|_(?!\w))", r"\\\1", wording.plain(text))


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Returns a table whose first column is text, and whose others are figures."""
    rule = ["---", *["---:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, rule, *rows))


def render(report: JobReport) -> str:
    blocks = [f"## {escape(report.name)}", wording.headline(report).capitalize() + "."]
    if report.error:
        blocks.append(f"**{escape(wording.failure(report.error))}**")
    for finding in report.findings:
        blocks.append(f"**{escape(finding.message)}** {escape(wording.advice(finding))}")
    if hang := report.progress.hang:
        blocks.append("\n".join("  " + line for line in wording.stack(hang.stack)))
    if report.phases:
        rows = (_phase_row(report, row) for row in report.phases)
        blocks.append(table(("Phase", "Total", "Own", "Of the loop"), rows))
    if report.layers:
        times = ((row, map(duration, (row.forward_s, row.backward_s))) for row in report.layers)
        cells = ([escape(wording.layer_name(row)), *own] for row, own in times)
        blocks.append(table(("Layer", "Forward", "Backward"), cells))
    if report.lines:
        blocks.append(
            table(("Line", "Seen in", "Time", "Stack samples"), map(_line_row, report.lines))
        )
    facts = [fact for fact in wording.facts(report) if fact[0] not in ("lines", "inferred")]
    facts += [(f"inferred {what}", why) for what, why in wording.inferred(report).items()]
    facts += [("note", note) for note in report.notes]
    blocks.append("\n".join(f"- {label.capitalize()}: {escape(text)}" for label, text in facts))
    for number, one in enumerate(report.trainings if len(report.trainings) > 1 else (), 1):
        blocks.append(f"Training {number}: {' '.join(escape(f.message) for f in one.findings)}")
    if report.epochs:
        blocks.append(_epochs(report))
    return "\n\n".join(filter(None, blocks)) + "\n"


def _phase_row(report: JobReport, row: PhaseRow) -> list[str]:
    share = wording.loop_share(report, row)
    name = " / ".join(map(escape, row.path))
    return [
        name,
        duration(row.total_s),
        duration(row.own_s),
        "" if share is None else percent(share),
    ]


def _line_row(row: LineRow) -> list[str]:
    seen_in = row.phase if row.source == "loop" else row.source
    line = f"{row.where} in {row.function}" + (f" ({row.library})" if row.library else "")
    return [escape(line), escape(seen_in), duration(row.time_s), f"{row.samples:,}"]


def _epochs(report: JobReport) -> str:
    names = [name for name in report.time_s if any(name in e.time_s for e in report.epochs)]
    has_metrics = any(epoch.metrics for epoch in report.epochs)
    header = [
        "Epoch",
        "Time",
        "Steps",
        "Per batch",
        *map(escape, names),
        *["Metrics"] * has_metrics,
    ]
    return table(
        header,
        (
            [
                str(epoch.number),
                duration(epoch.wall_s),
                f"{epoch.steps:,}",
                wording.time(epoch.batch_s),
                *(duration(epoch.time_s[n]) if n in epoch.time_s else "" for n in names),
                *[escape(wording.metrics(epoch.metrics))] * has_metrics,
            ]
            for epoch in report.epochs
        ),
    )
