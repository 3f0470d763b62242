"""A change to a job, and what it is predicted to give."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

NOISE = 0.03  # by which a rerun differs, with nothing changed


@dataclass(frozen=True)
class Change:
    workers: int | None = None
    faster: Mapping[str, float] = field(default_factory=dict)
    persistent: bool = False


@dataclass(frozen=True)
class Prediction:
    loop_s: float
    predicted_loop_s: float
    predicted_range_s: list[float]
    speedup: float
    bound: str | None  # why the predicted time is only the best case

    @staticmethod
    def of(
        loop_s: float, seconds: float, low: float, high: float, bound: str | None = None
    ) -> Prediction:
        return Prediction(loop_s, seconds, [low, high], loop_s / max(seconds, 1e-9), bound)

    def scaled_to(self, loop_s: float) -> Prediction:
        """Returns the same gain for a loop of another length."""
        times = (self.predicted_loop_s, *self.predicted_range_s)
        seconds, low, high = (one * loop_s / self.loop_s for one in times)
        return Prediction.of(loop_s, seconds, low, high, self.bound)


@dataclass(frozen=True)
class Answer(Prediction):
    """What `whatif --json` prints: the prediction, with what was asked."""

    schema: int
    name: str
    workers: int | None
    faster: dict[str, float]
    without_ranks: list[int] | None
