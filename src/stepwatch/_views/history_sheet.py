"""A job's speed and memory by commit."""

from __future__ import annotations

from stepwatch._analysis.history import History, HistoryRow
from stepwatch._units import counted, duration, size
from stepwatch._views.run_table import commit, started
from stepwatch._views.sheet import Bar, Sheet

_MOST_ROWS = 60


def sheet(history: History) -> Sheet:
    runs, changed = history.runs[-_MOST_ROWS:], [one for one in history.runs if _changes(one)]
    verdict = "No run stands out from the noise of those before it."
    if changed:
        where = commit(changed[-1]) or started(changed[-1])
        verdict = f"The latest change came with {where}: {_changes(changed[-1])}."
    labels = [f"{n}. {started(one)[5:]} {commit(one)}".strip() for n, one in enumerate(runs, 1)]
    rows = [
        [
            label,
            duration(one.step_s) if one.step_s else "-",
            size(one.peak_bytes) if one.peak_bytes else "-",
            _changes(one) or "another machine" * one.is_new_machine,
        ]
        for label, one in zip(labels, runs, strict=True)
    ]
    timed = [(label, one) for label, one in zip(labels, runs, strict=True) if one.step_s]
    return Sheet(
        f"history of {history.name}: {counted(len(history.runs), 'run')}",
        verdict,
        ["run", "step", "memory", "change"],
        rows,
        bars=[Bar(label, one.step_s or 0.0, bytes=one.peak_bytes) for label, one in timed],
    )


def _changes(run: HistoryRow) -> str:
    parts = []
    if ratio := run.speed_change:
        parts.append(f"{max(ratio, 1 / ratio):.2f}x {'slower' if ratio > 1 else 'faster'}")
    if ratio := run.memory_change:
        parts.append(f"memory {ratio - 1:+.0%}")
    return ", ".join(parts)
