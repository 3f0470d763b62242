"""What every rule returns, and the thresholds that they share."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from stepwatch._analysis.booking.process import by_phase
from stepwatch._analysis.lines import Line
from stepwatch._analysis.run import Run
from stepwatch._runfile import phases
from stepwatch._units import duration, percent

MODERATE = 0.05  # of the loop
SEVERE = 0.20


@dataclass(frozen=True, kw_only=True)
class Finding:
    kind: str
    phase: str | None = None
    rank: int | None = None
    cost_s: float | None = None
    severity: str | None = None
    where: str | None = None
    message: str
    advice: str
    prediction: dict[str, Any] | None = None
    step: int | None = None  # at which it began
    period_steps: int | None = None
    limited_by: str | None = None


Explained = Mapping[str, float]  # seconds of each phase that a more specific finding has priced


def active_loop_s(run: Run) -> float:
    """The loop without its pauses and its lost time: what shares are taken of."""
    unseen = (phases.PAUSED, phases.UNRECORDED)
    return sum(seconds for name, seconds in run.loop_time_s.items() if name not in unseen)


def severity(run: Run, cost_s: float) -> str | None:
    """None for a cost that is too small to tell of."""
    share = round(cost_s / active_loop_s(run), 9)
    return "severe" if share >= SEVERE else "moderate" if share >= MODERATE else None


def share_of_loop(run: Run, seconds: float) -> str:
    return f"{percent(seconds / active_loop_s(run))} of the loop ({duration(seconds)})"


def as_the_job_feels(run: Run, phase: str) -> tuple[Run, int | None]:
    """If one rank does a phase alone, the others wait for it: then its time is the job's."""
    spent = {n: by_phase(rank.loop_own_times).get(phase, 0.0) for n, rank in run.ranks.items()}
    most = max(spent, key=lambda number: spent[number])
    is_alone = len(spent) > 1 and spent[most] > 2 * sorted(spent.values())[-2]
    return (run.of_rank(most), most) if is_alone else (run, None)


def others_wait(rank: int | None) -> str:
    return "" if rank is None else f" on rank {rank}, while the others wait"


def at(line: Line | None) -> str:
    return f", at {line}" if line else ""


def where(line: Line | None) -> str | None:
    return line.where if line else None
