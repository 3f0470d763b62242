"""Time in which a GPU computes nothing."""

from __future__ import annotations

from collections.abc import Iterator

from stepwatch._analysis.trace.attribution import PYTHON
from stepwatch._analysis.trace.profile import CALLS
from stepwatch._findings import thresholds
from stepwatch._findings.costly_operators.claims import Claims, calls_of
from stepwatch._findings.finding import Finding
from stepwatch._runfile.phases import DATA, SYNC


def find_waits(claims: Claims) -> Iterator[Finding]:
    profile = claims.profile
    waits = [r for r in claims.left if any(one.endswith("StreamSynchronize") for one in r.inner)]
    waits = [row for row in waits if row.phase != DATA and row.name != PYTHON]
    idle_s = sum(row.idle_s for row in claims.left if row.phase != DATA)
    # One wait a step, as for the loss, leaves the host the rest of the step to get ahead.
    if calls_of(waits) >= thresholds.LOOPED_CALLS and idle_s >= thresholds.SEVERE * profile.step_s:
        most = max(waits, key=lambda row: row.calls)
        yield claims.finding(
            [row for row in claims.left if row.phase != DATA and row.idle_s > row.seconds / 2],
            "waits",
            f"the host waits for the device {calls_of(waits):,} times a step, most often in "
            f"{most.name}{{at}}, and the device then waits for the host",
            "Keep those values on the device, and read them once a step or less often.",
            (0.0, 0.9),
            claims.where([most]),
        )


def find_exposed_communication(claims: Claims) -> Iterator[Finding]:
    if claims.matters(rows := [row for row in claims.left if row.phase == SYNC]):
        yield claims.finding(
            rows,
            "communication",
            "collectives run while the device computes nothing. That includes any wait for a "
            "slower rank",
            "Accumulate gradients under no_sync(), or start each collective earlier with "
            "async_op=True.",
            (0.0, 1.0),
        )


def find_launch_gaps(claims: Claims) -> Iterator[Finding]:
    profile = claims.profile
    rows = [row for row in claims.left if row.phase != DATA and profile.limit_of([row]) == CALLS]
    if profile.facts.device and profile.facts.framework == "torch" and claims.share(rows) >= 0.3:
        busiest = ", most of all{at}" if claims.where(rows) else ""
        yield claims.finding(
            rows,
            "launch_gaps",
            f"the device runs {calls_of(rows):,} operators a step faster than the host can launch "
            f"them{busiest}",
            'Use larger batches, or torch.compile(mode="reduce-overhead").',
            (0.0, 0.9),
        )
