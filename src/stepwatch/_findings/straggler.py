"""Some ranks come late, and the others wait for them."""

from __future__ import annotations

from collections.abc import Iterator
from statistics import median

from stepwatch import _units
from stepwatch._analysis import blame, lines
from stepwatch._analysis.ranks.waits import Straggler, Waits
from stepwatch._analysis.run import Run
from stepwatch._analysis.whatif import rank_whatif
from stepwatch._findings import gain
from stepwatch._findings.finding import Finding, at, severity, share_of_loop, where
from stepwatch._runfile import phases
from stepwatch._units import duration

# Ranks that share a machine are this far apart by the scheduler's doing alone.
_LEAST_LATE_S, _LEAST_MOVING_S = 0.002, 0.004
_MOVING_FACTOR = 2  # some jitter is in every job, so it takes twice the usual share


def find(run: Run) -> Iterator[Finding]:
    if (waits := run.waits) is None:
        return
    if (late := run.straggler) and late.late_s >= _LEAST_LATE_S and severity(run, late.cost_s):
        yield _steady(run, late)
    elif waits.mean_lead_s >= _LEAST_MOVING_S:
        cost = waits.mean_lead_s * (waits.count + 1)
        if severity(run, cost / _MOVING_FACTOR):
            yield _moving(run, waits, cost)


def explained(run: Run, finding: Finding) -> float:
    """Of the mean time in its phase."""
    late = run.straggler
    if finding.rank is None or late is None:
        return 0.0
    return late.excess_s * int(run.train["steps"]) * len(late.ranks) / len(run.ranks)


def _steady(run: Run, late: Straggler) -> Finding:
    number, level = late.ranks[0], severity(run, late.cost_s)
    rank, peers = run.ranks[number], [r for n, r in run.ranks.items() if n not in late.ranks]
    line = lines.culprit(blame.samples_of(run.of_rank(number), late.phase))
    cause = f"{late.phase} takes {duration(late.excess_s)} longer there{at(line)}"
    advice = "Look at what only this rank does: its shard, its disk, its logging, its host's load."
    if late.phase in phases.MODEL_WORK:
        advice = "Check its device and host for throttling or other jobs, and its batches' sizes."
    collects = rank.gc_s - median(peer.gc_s for peer in peers) >= late.cost_s / 2
    if collects:
        cause, line = f"it spends {duration(rank.gc_s)} in garbage collection", None
        advice = "Call gc.freeze() before the loop, and make fewer objects on this rank."
    also = f" Late too: {_units.ranks(late.ranks[1:])}." if late.ranks[1:] else ""
    return Finding(
        kind="straggler",
        phase=late.phase,
        rank=number,
        cost_s=late.cost_s,
        severity=level,
        where=where(line),
        limited_by="gc" if collects else None,
        message=f"Straggler ({level}): rank {number} on {rank.file.meta.get('host')} comes "
        f"{duration(late.late_s)} late a step, which costs {share_of_loop(run, late.cost_s)}: "
        f"{cause}.{also}",
        advice=advice,
        prediction=gain.labelled("At its peers' pace", rank_whatif.without_straggler(run)),
    )


def _moving(run: Run, waits: Waits, cost: float) -> Finding:
    level, cause = severity(run, cost), ""
    advice = "Even out the work of each step, as by batching samples of like length."
    if sum(rank.gc_s for rank in run.ranks.values()) >= cost / 2:
        cause = " Each collects its garbage at another step."
        advice = "Call gc.disable(), and gc.collect() on all ranks at the same step."
    why = "some jitter remains"
    return Finding(
        kind="straggler",
        cost_s=cost,
        severity=level,
        limited_by="gc" if cause else None,
        message=f"Moving slowness ({level}): no rank is steadily slow, but waiting for each "
        f"step's slowest takes {share_of_loop(run, cost)}, {duration(waits.mean_lead_s)} a step."
        f"{cause}",
        advice=advice,
        prediction=gain.bounded("With all in step", run.loop_s or cost, cost, why),
    )
