"""The screen of `stepwatch watch`."""

from __future__ import annotations

from rich.text import Text

from stepwatch._analysis.live.state import LiveState
from stepwatch._findings import hang
from stepwatch._runfile import phases
from stepwatch._units import clock, duration, percent, three_digits
from stepwatch._views import console, live, wording
from stepwatch._views.wording import plain

_MOST_PHASES, _MOST_EPOCHS = 8, 3


def render(now: LiveState, ascii_only: bool) -> list[Text]:
    title = Text.assemble(("stepwatch ", "dim"), (plain(now.name), "bold"), f": {now.status}")
    if now.progress.step is None:
        return [title, Text("nothing was recorded")]
    lines = [title]
    if now.progress.hang:
        lines += console.wrapped(hang.message(now.progress, now.progress.hang), "bold red")
        lines += map(Text, wording.stack(now.progress.hang.stack[-6:]))
    elif now.progress.culprit:
        lines += console.wrapped(hang.of_culprit(now.progress.culprit), "bold red")
    elif now.status == "killed":
        lines += console.wrapped(wording.last_seen(now.progress), "bold red")
    for label, text in _facts(now, ascii_only):
        lines += console.labelled(label, text)
    lines += _shares(now, ascii_only)
    return lines + [Text(live.epoch_line(now, e)) for e in now.closed_epochs[-_MOST_EPOCHS:]]


def _facts(now: LiveState, ascii_only: bool) -> list[tuple[str, str]]:
    place = [f"step {live.out_of(now.progress.step, now.progress.steps)}"]
    if now.progress.epoch:
        in_epoch = live.out_of(now.progress.step_in_epoch, now.progress.steps_per_epoch)
        place.insert(
            0, f"epoch {live.out_of(now.progress.epoch, now.progress.epochs)} [{in_epoch}]"
        )
    times = [f"{clock(now.elapsed_s)} elapsed"]
    if now.status == "running":
        place.append(
            live.doing(now) + (f" at {plain(now.progress.where)}" if now.progress.where else "")
        )
        if now.progress.hang:
            times.append("no ETA while it hangs")
        elif now.progress.eta_s is not None:
            times.append(f"{wording.time_left(now.progress)} {wording.eta_range(now.progress)}")
        elif now.why_no_eta:
            times.append(wording.no_eta(now.why_no_eta))
    rates, usage = [*filter(None, [live.update_rate(now)]), live.rate(now)], []
    if now.samples_per_s:
        rates.append(f"{three_digits(now.samples_per_s)} {plain(now.unit)}/s")
    rates += filter(None, [live.token_rate(now)])
    if now.cores is not None:
        usage.append(f"CPU {now.cores:.1f} cores")
    if now.memory_bytes is not None:
        usage.append(f"memory {now.memory_bytes / 1e6:,.0f} MB")
    return [
        ("now", ", ".join(place)),
        ("time", ", ".join(times)),
        ("rate", ", ".join(rates)),
        ("metrics", wording.metrics({"train": now.metrics})),
        ("step", _sparkline(now.recent_step_s[-44:], ascii_only)),
        ("system", ", ".join(usage)),
    ]


def _sparkline(seconds: list[float], ascii_only: bool) -> str:
    if not seconds:
        return ""
    levels, top = "_.-=+*#@" if ascii_only else "▁▂▃▄▅▆▇█", max(seconds) or 1.0
    spark = "".join(levels[round(value / top * (len(levels) - 1))] for value in seconds)
    return f"{spark} {duration(min(seconds))} to {duration(max(seconds))}"


def _shares(now: LiveState, ascii_only: bool) -> list[Text]:
    spent = now.loop_time_s
    total, largest = sum(spent.values()), sorted(spent, key=spent.__getitem__)[-_MOST_PHASES:]
    lines = []
    for phase in sorted(largest, key=phases.order) if total else ():
        share = spent[phase] / total
        row = console.table_row((console.fit(plain(phase), 19), percent(share)), "<>", (19, 4))
        bar = console.bar(share, 40, ascii_only), console.colour_of(phase)
        lines.append(Text.assemble(row, "  ", bar))
    return lines
