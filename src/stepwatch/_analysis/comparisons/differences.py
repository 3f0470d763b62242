"""What differs between two sides, besides their speed."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from stepwatch._analysis.comparisons.compared import Difference
from stepwatch._analysis.comparisons.run_pace import RunPace

_APART, _SURE = 0.1, 4  # a share of the larger loss; standard errors


def of_settings(a: Sequence[RunPace], b: Sequence[RunPace]) -> list[Difference]:
    def values(side: Sequence[RunPace], key: str) -> str | None:
        return " / ".join(sorted({p.settings[key] for p in side if key in p.settings})) or None

    keys = dict.fromkeys(key for pace in (*a, *b) for key in pace.settings)
    rows = [Difference(key, values(a, key), values(b, key)) for key in keys]
    return [row for row in rows if row.a != row.b]


def of_losses(a: RunPace, b: RunPace) -> Iterator[str]:
    """Yields a note on each loss that differs in the last quarter of the work that both did."""
    for name in (name for name in a.losses if name in b.losses):
        series = a.losses[name], b.losses[name]
        end = min(done[-1] for done, _ in series)
        one, other = (value[(done > 0.75 * end) & (done <= end)] for done, value in series)
        if not (len(one) and len(other)):
            continue
        with np.errstate(all="ignore"):
            means = float(one.mean()), float(other.mean())
            error = math.sqrt(one.var() / len(one) + other.var() / len(other))
        gap = abs(means[0] - means[1])
        broke = math.isfinite(means[0]) != math.isfinite(means[1])
        if broke or gap > max(_APART * max(map(abs, means)), _SURE * error):
            yield (
                f"the losses diverge, so the runs may not do the same work: {name} reaches "
                f"{means[0]:.4g} in A ({a.name}) and {means[1]:.4g} in B ({b.name})"
            )


def moved_part(a: Sequence[RunPace], b: Sequence[RunPace], phase: str, by_s: float) -> str | None:
    """Returns the layer or line that has half of a phase's change in a step, or more."""

    def mean(side: Sequence[RunPace], name: str) -> float:
        return sum(pace.parts.get((phase, name), 0.0) for pace in side) / len(side)

    names = sorted({name for pace in (*a, *b) for own, name in pace.parts if own == phase})
    shares = {name: (mean(b, name) - mean(a, name)) / (by_s or math.inf) for name in names}
    best = max(shares, key=shares.__getitem__, default=None)
    # A line that has only moved in its file seems to vanish in one place, and appear in another.
    return best if best and shares[best] >= 0.5 and min(shares.values()) > -0.5 else None
