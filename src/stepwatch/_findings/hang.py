"""A phase that has lasted far longer than it ever did."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from stepwatch._analysis.run import Run
from stepwatch._findings.finding import Finding
from stepwatch._units import duration


def find(run: Run) -> Iterator[Finding]:
    progress = run.progress
    if hang := progress["hang"]:
        yield Finding(
            kind="hang",
            phase=progress["phase"],
            cost_s=hang["seconds"],
            severity="severe",
            where=progress["where"],
            message=message(progress),
            advice="The process is alive. The stack shows what it is waiting for.",
        )


def message(progress: dict[str, Any]) -> str:
    hang, place = progress["hang"], f" at {progress['where']}" if progress["where"] else ""
    here = f"{progress['phase']} after step {progress['step']:,}{place}"
    if hang["usual_s"] is None:
        return (
            f"Hang: the process has written nothing for {duration(hang['seconds'])}; it is "
            f"stopped, holds the GIL, or can't reach its disk. It was last seen in {here}."
        )
    return (
        f"Hang: {duration(hang['seconds'])} in {here}; "
        f"that never took more than {duration(hang['usual_s'])}."
    )
