"""A comparison."""

from __future__ import annotations

import difflib
import os
import re
import time

from stepwatch._analysis.comparisons.compared import Compared, Difference, Side
from stepwatch._units import counted, duration, size
from stepwatch._views.console import fit
from stepwatch._views.sheet import Bar, Sheet

_MOST_ROWS, _WIDEST_HEADER = 12, 22
_DATED = re.compile(r"\d{8}-\d{6}")


def sheet(compared: Compared) -> Sheet:
    notes = [("note", note) for note in compared.notes]
    a, b = compared.a, compared.b
    if a is None or b is None:
        return Sheet("compare", "Inconclusive: there are too few steps to compare.", facts=notes)
    largest = sorted(compared.phases, key=lambda row: -max(row.a_s, row.b_s))[:_MOST_ROWS]
    shown = [row for row in compared.phases if row in largest]
    rows = [_row(row.phase, row.a_s, row.b_s) for row in shown]
    rows.append(_row("total", a.unit_s, b.unit_s))
    names = _names(a, b)
    facts = [("A", _described(a)), ("B", _described(b))]
    facts += [("differs", _difference(row)) for row in compared.differences]
    if a.peak_bytes and b.peak_bytes:
        change = f"{b.peak_bytes / a.peak_bytes - 1:+.0%}"
        facts.append(("memory", f"{size(a.peak_bytes)} -> {size(b.peak_bytes)} ({change})"))
    if a.warmup_s or b.warmup_s:
        each = (f"{duration(s)} of {n}" for n, s in (("A", a.warmup_s), ("B", b.warmup_s)) if s)
        facts.append(("warm-up", f"left out: {' and '.join(each)}"))
    return Sheet(
        f"compare: {names[1]} against {names[0]}" + ", in pairs" * compared.paired,
        _verdict(compared, *names),
        [f"per {compared.unit}", *(fit(name, _WIDEST_HEADER).rstrip() for name in names), "change"],
        rows,
        facts + notes,
        [
            Bar(name, s, phase=row.phase)
            for row in shown
            for name, s in zip(names, (row.a_s, row.b_s), strict=True)
        ],
    )


def _started(side: Side, form: str = "%Y-%m-%d %H:%M:%S") -> str:
    return time.strftime(form, time.localtime(side.started_at or 0))


def _names(a: Side, b: Side) -> tuple[str, str]:
    """Returns the sides' labels, with the first thing that tells them apart."""
    if (a.name, b.name) == ("A", "B"):
        return "A", "B"
    options = [_options(side.command or "") for side in (a, b)]
    form = "%H:%M:%S" if _started(a, "%x") == _started(b, "%x") else "%Y-%m-%d"
    folders = [os.path.basename(side.label.rstrip("/")) for side in (a, b)]
    choices = (
        [a.name, b.name],
        ["" if _DATED.match(one) else one for one in folders],  # unless stepwatch named them
        [" ".join(w for w in own if w not in other) for own, other in (options, options[::-1])],
        [(side.commit or "")[:7] for side in (a, b)],
        [f"{side.name}, {_started(side, form)}" for side in (a, b)],
    )
    first, second = next((one for one in choices if one[0] != one[1]), choices[-1])
    return f"A ({first or a.name})", f"B ({second or b.name})"


def _described(side: Side) -> str:
    when = f"{counted(side.runs, 'run')} from" if side.runs > 1 else "started"
    return f"{side.name}, {when} {_started(side)}" + f": {side.command}" * bool(side.command)


def _difference(row: Difference) -> str:
    if row.what == "command" and row.a and row.b:
        matcher = difflib.SequenceMatcher(None, a := _options(row.a), b := _options(row.b), False)
        changes = [
            f"{' '.join(a[a0:a1]) or 'nothing'} -> {' '.join(b[b0:b1]) or 'nothing'}"
            for change, a0, a1, b0, b1 in matcher.get_opcodes()
            if change != "equal"
        ]
        if changes:
            return f"command: {'; '.join(changes)}"
    return f"{row.what}: {row.a or 'none'} -> {row.b or 'none'}"


def _options(command: str) -> list[str]:
    """Returns a command's words, each flag as one with its value."""
    found = [""]
    for word in command.split():
        if found[-1].startswith("-") and not ({" ", "="} & set(found[-1]) or word.startswith("--")):
            found[-1] += f" {word}"
        else:
            found.append(word)
    return found


def _row(name: str, a: float, b: float) -> list[str]:
    return [name, duration(a), duration(b), "+-"[b < a] + duration(abs(b - a))]


def _verdict(compared: Compared, a: str, b: str) -> str:
    ratio, (low, high) = compared.ratio or 1.0, compared.interval or []
    if not compared.phase:
        span = f"between {_change(low)} and {_change(high)} (95% interval)"
        if compared.verdict == "no-difference":
            return f"No difference: against {a}, {b} is {span}."
        return f"Inconclusive: against {a}, {b} is {span}. More or longer runs would settle it."
    if ratio < 1:
        ratio, low, high = 1 / ratio, 1 / high, 1 / low
    digits = 1 if low >= 2 else 2 if low >= 1.01 else 3
    return (
        f"{b} is {ratio:.{digits}f} times {compared.verdict} than {a}, with a 95% interval of "
        f"{low:.{digits}f} to {high:.{digits}f}. The biggest change is in {compared.phase}"
        f"{f', mostly in {compared.part}' if compared.part else ''}."
    )


def _change(ratio: float) -> str:
    times, way = (1 / ratio, "faster") if ratio < 1 else (ratio, "slower")
    return f"{times:.1f} times {way}" if times >= 2 else f"{times - 1:.1%} {way}"
