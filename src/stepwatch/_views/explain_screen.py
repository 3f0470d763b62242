"""`explain` on one screen, and in full as Markdown."""

from __future__ import annotations

import linecache
from collections.abc import Iterator

from stepwatch._analysis.trace.profile import ARITHMETIC
from stepwatch._analysis.trace.profile_rows import LineTime, OperatorTime
from stepwatch._analysis.trace.step_memory import StepMemory
from stepwatch._findings.explained import Explained
from stepwatch._runfile import phases, secrets
from stepwatch._units import counted, duration, percent, size
from stepwatch._views import markdown, wording
from stepwatch._views.console import WIDTH, fit, labelled, table_row, wrapped
from stepwatch._views.wording import plain

_LINES, _OPERATORS, _FINDINGS = 6, 4, 2  # on the screen
_LEAST_SHARE = 0.01
_LIMITS = {"memory": "memory traffic", "calls": "cost of calls"}


def headline(found: Explained) -> str:
    if found.step_s is None:
        return "the trial ran out of memory"
    return f"a step takes {duration(found.step_s)} (mean of {counted(found.steps, 'step')})"


def source_of(file: str) -> list[str]:
    return secrets.mask_source("".join(linecache.getlines(file))).split("\n")


def text_of(line: LineTime) -> str:
    """Returns a line's source, after its layer if it is a library's, or else what it stands for."""
    number = int((line.where or "").rpartition(":")[2] or 0) if line.file else 0
    text = "".join(source_of(line.file)[number - 1 : number]).strip() if line.file else ""
    if line.file and line.layer and "-packages" in line.file:
        text = f"[{'.'.join(line.layer.split('.')[-3:])}] {text}"
    return plain(text or line.function or ("" if line.where else line.phase))


def limit_of(operator: OperatorTime) -> str:
    limit = _LIMITS.get(operator.limited_by or "", operator.limited_by or "")
    if operator.of_peak and operator.limited_by in (None, ARITHMETIC):
        return f"{limit or 'unclear'}: {percent(operator.of_peak)} of peak"
    return limit


def facts(found: Explained) -> Iterator[tuple[str, str]]:
    for one in found.ranks:
        if (device := one.device) and one.path == found.path:
            text = (
                f"{found.device or 'the device'} is idle {percent(device.idle_s / device.span_s)}"
            )
            hidden = f", and hides {percent(device.overlap or 0)} of its communication"
            yield "device", f"{text} of the time{hidden * (device.overlap is not None)}"
    if found.memory:
        yield from _of_memory(found.memory)
    if found.step_s and found.profiled_step_s and not found.ranks:
        extra = max(0.0, found.profiled_step_s / found.step_s - 1)
        yield "profiler", f"it added {percent(extra)} to a step, which is taken out above"
    yield from (("note", note) for note in found.notes)


def _of_memory(memory: StepMemory) -> Iterator[tuple[str, str]]:
    kinds = sorted((memory.compiled_bytes or memory.by_kind).items(), key=lambda one: -one[1])
    parts = [f"{kind} {size(count)}" for kind, count in kinds if count >= memory.peak_bytes / 100]
    what = "by XLA's analysis" if memory.compiled_bytes else "of tensors"
    yield "memory", f"peak {size(memory.peak_bytes)} {what}: {', '.join(parts)}"
    if memory.lines and memory.lines[0].where:
        yield (
            "most at",
            ", ".join(
                f"{one.where}{f' ({one.layer})' * bool(one.layer)} {size(one.bytes)}"
                for one in memory.lines[:2]
            ),
        )
    if memory.largest_batch is not None and memory.limit_bytes:
        fits = f"about {memory.largest_batch:,}" if memory.largest_batch else "none"
        yield "batch", f"{memory.batch:,} now; {fits} would fit in {size(memory.limit_bytes)}"
    if memory.savings:
        yield (
            "to free",
            ", ".join(f"{one.change} (up to {size(one.bytes)})" for one in memory.savings[:2]),
        )


def _time(seconds: float) -> str:
    return duration(seconds) if seconds >= 5e-7 else ""


def _share(found: Explained, row: LineTime | OperatorTime) -> float:
    return (row.forward_s + row.backward_s) / (found.step_s or 1.0)


def _figures(found: Explained, row: LineTime | OperatorTime) -> list[str]:
    return [_time(row.forward_s), _time(row.backward_s), percent(_share(found, row))]


def as_text(found: Explained) -> str:
    lines = [fit(plain(f"stepwatch explain {found.name}: {headline(found)}"), WIDTH)]
    for finding in found.findings[:_FINDINGS]:
        texts = [*wrapped(finding.message), *wrapped(wording.advice(finding), "", "  ", "  ")]
        lines += (one.plain for one in texts)
    if hidden := len(found.findings[_FINDINGS:]):
        lines.append(f"{counted(hidden, 'more finding')}: see --markdown")
    if shown := [one for one in found.lines[:_LINES] if _share(found, one) >= _LEAST_SHARE]:
        width = min(28, max(4, *(len(one.where or "") for one in shown)))
        rows = [["line", "forward", "backward", "step", ""]]
        rows += [[_end(one.where, width), *_figures(found, one), text_of(one)] for one in shown]
        if rest := found.lines[len(shown) :]:
            times = sum(one.forward_s for one in rest), sum(one.backward_s for one in rest)
            summed = LineTime(None, None, None, None, phases.OTHER, *times)
            rows.append([f"{len(rest):,} more", *_figures(found, summed), ""])
        lines += [
            "",
            *(fit(table_row(row, "<>>><", (max(width, 8), 7, 8, 4, 0)), WIDTH) for row in rows),
        ]
    if found.operators:
        rows = [["operator", "at", "calls", "step", "limit"]]
        for one in found.operators[:_OPERATORS]:
            name, calls = fit(plain(one.name.removeprefix("aten::")), 16), f"{one.calls:,.0f}"
            rows.append(
                [name, _end(one.where, 26), calls, percent(_share(found, one)), limit_of(one)]
            )
        lines += ["", *(table_row(row, "<<>><", (16, 26, 5, 4, 0), " ") for row in rows), ""]
    lines += (one.plain for label, text in facts(found) for one in labelled(label, text))
    return "\n".join(line.rstrip() for line in lines)


def _end(where: str | None, width: int) -> str:
    """Returns a place, cut at its front so that the line's number stays."""
    text = plain(where or "")
    return text if len(text) <= width else f"..{text[2 - width :]}"


def as_markdown(found: Explained) -> str:
    escape = markdown.escape
    blocks = [f"## stepwatch explain {escape(found.name)}", f"{headline(found).capitalize()}."]
    blocks += (f"**{escape(f.message)}** {escape(wording.advice(f))}" for f in found.findings)
    lines = [
        [escape(f"{one.where or ''} {text_of(one)}".strip()), *_figures(found, one)]
        for one in found.lines
        if _share(found, one) >= _LEAST_SHARE / 10
    ]
    operators = [
        [
            escape(f"{one.name} {one.where or ''}".strip()),
            f"{one.calls:,.0f}",
            *_figures(found, one),
            limit_of(one),
        ]
        for one in found.operators
        if _share(found, one) >= _LEAST_SHARE / 2
    ]
    kernels = [
        [escape(k.name[:80]), f"{k.calls:,.0f}", _time(k.time_s)] for k in found.kernels[:20]
    ]
    for header, rows in (
        (("Line", "Forward", "Backward", "Of the step"), lines),
        (("Operator", "Calls", "Forward", "Backward", "Of the step", "Limit"), operators),
        (("Kernel", "Calls", "Time"), kernels),
    ):
        blocks += [markdown.table(header, rows)] * bool(rows)
    blocks.append(
        "\n".join(f"- {label.capitalize()}: {escape(text)}" for label, text in facts(found))
    )
    return "\n\n".join(blocks) + "\n"
