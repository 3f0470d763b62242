"""What every rule returns, and the words that they share."""

from __future__ import annotations

from dataclasses import dataclass

from stepwatch._analysis.lines import Line
from stepwatch._findings.gain import Gain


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
    prediction: Gain | None = None
    step: int | None = None  # at which it began
    period_steps: int | None = None
    limited_by: str | None = None
    setting: str | None = None  # of a costly one


def at(line: Line | str | None) -> str:
    return f", at {line}" if line else ""


def where(line: Line | None) -> str | None:
    return line.frame.where if line else None
