"""A slow start-up, split by line into imports, building the data and building the model."""

from __future__ import annotations

from collections import Counter

from stepwatch._analysis import lines
from stepwatch._analysis.events.lookups import SampledStack
from stepwatch._analysis.results import StartupRow
from stepwatch._analysis.training import Training
from stepwatch._runfile import phases
from stepwatch._runfile.format import SLOW_STARTUP_S
from stepwatch._runfile.notes import StartupLines

IMPORTS = "imports"
_LISTED = 0.02  # of start-up


def startup_of(training: Training, seconds: float) -> list[StartupRow]:
    """Costliest first. A stage's small lines are together in a row with no `where`."""
    if seconds <= SLOW_STARTUP_S:
        return []
    table, built = training.table, training.process.file.note(StartupLines)
    starting = table.samples[table.tree.booked_to(phases.STARTUP)[table.samples.node]]
    weights = Counter[tuple[str, str | None]]()

    def stage_of(stack: SampledStack) -> str:
        stages = (kind for frame in stack.frames for kind in built if frame.is_in(built[kind]))
        return IMPORTS if stack.is_importing else next(stages, phases.OTHER)

    for stack, weight, _ in lines.Samples(training.process, starting).stacks():
        weights[stage_of(stack), stack.own_frame and stack.own_frame.where] += weight
    merged, total = Counter[tuple[str, str | None]](), max(1, weights.total())
    for (stage, where), weight in weights.items():
        merged[stage, where if weight >= _LISTED * total else None] += weight
    return [StartupRow(*key, seconds * weight / total) for key, weight in merged.most_common()]


def by_stage(rows: list[StartupRow]) -> list[StartupRow]:
    """Returns each stage's time, with its costliest line."""
    stages = [
        StartupRow(
            stage,
            next((row.where for row in rows if row.stage == stage and row.where), None),
            sum(row.time_s for row in rows if row.stage == stage),
        )
        for stage in dict.fromkeys(row.stage for row in rows)
    ]
    return sorted(stages, key=lambda row: -row.time_s)
