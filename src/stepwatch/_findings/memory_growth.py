"""Memory grows all through the loop."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from stepwatch._analysis import usage
from stepwatch._analysis.run import Run
from stepwatch._findings.finding import Finding
from stepwatch._runfile import ops
from stepwatch._units import duration, three_digits

_PARTS = 5  # the first, in which caches fill, doesn't count
_LEAST_BYTES, _LEAST_SHARE = 64 << 20, 0.1


def find(run: Run) -> Iterator[Finding]:
    for what, op, unit in (
        ("memory", ops.MEMORY, 1 << 20),
        ("device memory", ops.DEVICE_MEMORY, 1),
    ):
        times, values = usage.in_loop(run.cycles.process, op)
        if len(values) < _PARTS:
            continue
        # By its floor: what is freed again, such as a validation's buffers, is no growth.
        lows = [
            part[values[part].argmin()] for part in np.array_split(np.arange(len(values)), _PARTS)
        ]
        floors, moments = values[lows[1:]] * unit, times[lows[1:]]
        grown, seconds = int(floors[-1] - floors[0]), float(np.ptp(moments)) / 1e9
        is_steady = (np.diff(floors) > grown / (3 * _PARTS)).all()
        if is_steady and seconds and grown >= max(_LEAST_BYTES, _LEAST_SHARE * floors[0]):
            yield Finding(
                kind="memory-growth",
                severity="moderate",
                message=f"Memory growth: {what} rose from {floors[0] / 1e6:,.0f} to "
                f"{floors[-1] / 1e6:,.0f} MB in {duration(seconds)} without levelling off, "
                f"{three_digits(grown / seconds * 3600 / 1e9)} GB an hour.",
                advice="Look for what each step keeps, such as a loss that isn't detached.",
            )
