"""A change to a job, and what it is predicted to give."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

NOISE = 0.03  # by which a rerun differs, with nothing changed


@dataclass(frozen=True)
class Change:
    workers: int | None = None
    faster: Mapping[str, float] = field(default_factory=dict)
    persistent: bool = False


@dataclass(frozen=True)
class Prediction:
    loop_s: float
    seconds: float
    low: float
    high: float
    bound: str | None = None  # why `seconds` is only the best case

    def to_dict(self) -> dict[str, Any]:
        return {
            "loop_s": self.loop_s,
            "predicted_loop_s": self.seconds,
            "predicted_range_s": [self.low, self.high],
            "speedup": self.speedup,
            "bound": self.bound,
        }

    @property
    def speedup(self) -> float:
        return self.loop_s / max(self.seconds, 1e-9)
