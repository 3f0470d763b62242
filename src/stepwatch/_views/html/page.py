"""Fills the templates."""

from __future__ import annotations

import functools
import os
import time
from dataclasses import dataclass
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup

from stepwatch._analysis.job import Job
from stepwatch._analysis.results import PhaseRow
from stepwatch._analysis.source_lines import Listing, listing_of
from stepwatch._findings.explained import Explained
from stepwatch._findings.job_report import JobReport
from stepwatch._runfile import phases
from stepwatch._units import duration, percent, size
from stepwatch._views import annotated_source, explain_screen, wording
from stepwatch._views.files import replacing
from stepwatch._views.html.charts import Charts, charts_of
from stepwatch._views.html.colours import FAINT, NEUTRAL, colours_of
from stepwatch._views.html.explain_source import files_of
from stepwatch._views.html.step_charts import REST
from stepwatch._views.sheet import Sheet

_MOST_PHASE_ROWS = 60


@dataclass(frozen=True)
class Content:
    """What changes while a run goes on."""

    body: str
    charts: Charts
    colours: list[tuple[str, str]]


@dataclass(frozen=True)
class PageState:
    """Of a served page."""

    name: str
    title: str
    version: str  # of the content
    goes_on: bool
    trouble: str | None = None  # why the content is out of date


def _asset(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text("utf-8")


def _as_text(value: Any) -> Any:
    return wording.plain(value) if type(value) is str else value


def _with_code(text: str) -> Markup:
    """Returns a sentence in which what stands between backticks is set as code."""
    parts = enumerate(wording.plain(text).split("`"))
    return Markup().join(Markup("<code>%s</code>") % one if at % 2 else one for at, one in parts)


@functools.cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_asset),
        autoescape=True,
        finalize=_as_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(duration=duration, percent=percent, size=size, with_code=_with_code)
    environment.globals.update(asset=_asset, source=annotated_source, wording=wording)
    return environment


def _fill(template: str, **values: Any) -> str:
    return _templates().get_template(template).render(values)


def _colours(report: JobReport) -> dict[str, str]:
    names = [row.path[-1] for row in report.phases]
    names += [name for spent in report.beside_s.values() for name in spent]
    return colours_of([*names, *phases.BUILT_IN]) | {REST: FAINT}


def _report(report: JobReport, charts: Charts, listing: Listing | None = None) -> str:
    colours = _colours(report)
    largest = sorted(report.phases, key=lambda row: -row.total_s)[:_MOST_PHASE_ROWS]
    kept = {tuple(row.path) for row in largest}
    rows = [
        vars(row) | {"share": wording.loop_share(report, row), "colour": colours[_booked(row)]}
        for row in report.phases
        if tuple(row.path) in kept
    ]
    facts = [fact for fact in wording.facts(report) if fact[0] != "lines" or not charts]
    facts = [fact for fact in facts if fact[0] != "inferred"]
    facts += [("inferred", f"{what}: {why}") for what, why in wording.inferred(report).items()]
    at = report.progress.at if report.status == "running" else None
    return _fill(
        "report.html",
        report=report,
        rows=rows,
        facts=facts,
        charts=charts,
        listing=listing,
        as_of=at and time.strftime("%H:%M:%S", time.localtime(at)),
    )


def _booked(row: PhaseRow) -> str:
    return phases.booked_phase(tuple(row.path))


def content_of(job: Job, report: JobReport) -> Content:
    charts = charts_of(job)
    return Content(_report(report, charts, listing_of(job)), charts, [*_colours(report).items()])


def title_of(report: JobReport) -> str:
    """Returns a live page's title. A tab is narrow, so the state comes first."""
    progress, state = report.progress, report.status or "not recorded"
    if state == "running" and progress.hang:
        state = "hang"
    elif state == "running":
        doing = f"step {progress.step:,}" if progress.step else "starting"
        state = wording.time_left(progress) or doing
    return wording.plain(f"{state}: {report.name}")


def of_content(content: Content, title: str, state: PageState | None = None) -> str:
    from plotly.offline import get_plotlyjs

    return _fill(
        "page.html",
        title=title,
        body=content.body,
        drawn={"charts": content.charts, "colours": content.colours},
        plotly=get_plotlyjs(),
        state=state and vars(state),
    )


def of_run(job: Job, report: JobReport) -> str:
    return of_content(content_of(job, report), f"stepwatch: {report.name}")


def _sheet(sheet: Sheet) -> str:
    names = [bar.phase for bar in sheet.bars if bar.phase]
    colours = dict.fromkeys(names, NEUTRAL) | colours_of(names)  # the legend in the bars' order
    bars: dict[str, list[tuple[Any, str]]] = {}
    for bar in sheet.bars:
        bars.setdefault(bar.label, []).append((bar, colours.get(bar.phase or "", NEUTRAL)))
    totals = {label: sum(bar.seconds for bar, _ in parts) for label, parts in bars.items()}
    ends = [*totals.values(), *(bar.interval[1] for bar in sheet.bars if bar.interval)]
    scale = 100 / max([*ends, 1e-12])
    return _fill("sheet.html", sheet=sheet, bars=bars, totals=totals, scale=scale, colours=colours)


def of_sheet(sheet: Sheet) -> str:
    title = f"stepwatch: {sheet.title}"
    return _fill("page.html", title=title, body=_sheet(sheet), drawn=None, state=None)


def of_explained(found: Explained) -> str:
    body = _fill("explain.html", found=found, files=files_of(found), screen=explain_screen)
    return _fill("page.html", title=f"stepwatch: {found.name}", body=body, drawn=None, state=None)


def inline_report(report: JobReport) -> str:
    """Returns a notebook's view, without charts: their script would add megabytes each time."""
    return _fill("inline.html", body=_report(report, {}))


def inline_sheet(sheet: Sheet) -> str:
    return _fill("inline.html", body=_sheet(sheet))


def save(page: str, path: str | os.PathLike[str]) -> None:
    with replacing(os.path.expanduser(path)) as draft, open(draft, "w", encoding="utf-8") as file:
        file.write(page)
