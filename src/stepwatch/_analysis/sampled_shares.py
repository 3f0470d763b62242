"""How far stack samples can be trusted: the one rule for every share that rests on them.

A threshold is applied to `Share.least`, and a share is quoted only if it `is_evident`.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from stepwatch._runfile.columns import Ints

_STANDARD_ERRORS = 2.0
_LONGEST_INTERVAL_MS = 250  # of the sampler


@dataclass(frozen=True)
class Share:
    """A part of some sampled time, and the number of independent samples of that time."""

    value: float
    of_samples: float

    @property
    def least(self) -> float:
        """The lower end of Wilson's interval, which holds for few samples and for shares near 1."""
        if not self.of_samples:
            return 0.0
        prior = _STANDARD_ERRORS**2 / self.of_samples
        reach = math.sqrt(prior * (self.value * max(0.0, 1 - self.value) + prior / 4))
        return max(0.0, (self.value + prior / 2 - reach) / (1 + prior))

    @property
    def is_evident(self) -> bool:
        """Whether the true share is at least half of this one. That takes four to eight samples."""
        return self.least >= self.value / 2 > 0

    def in_words(self, of: float = 1.0) -> str:
        """Returns `of` times the share, with no more precision than the samples give."""
        error = 100 * of * (self.value - self.least) / _STANDARD_ERRORS
        unit = next((one for one in (1, 5) if error <= one / 2 + 0.5), 10)
        points = 100 * of * self.value
        rounded = round(points / unit) * unit or max(1, round(points))
        return "nearly all" if rounded >= 100 else f"about {rounded}%"


def independent_samples(weights_ms: Ints) -> float:
    """Returns how many equal samples these are worth, by Kish's formula.

    A call that holds the GIL gives one late sample, which counts as all those that it kept out.
    """
    weights = weights_ms.astype(float)
    squares = float(weights @ np.minimum(weights, _LONGEST_INTERVAL_MS))
    return float(weights.sum()) ** 2 / squares if squares else 0.0
