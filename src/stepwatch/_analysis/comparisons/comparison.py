"""Whether B is faster than A. Two runs differ more than the steps within one do."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median_low

import numpy as np

from stepwatch._analysis.comparisons import differences
from stepwatch._analysis.comparisons.compared import Compared, PhaseChange, Side
from stepwatch._analysis.comparisons.intervals import LEAST_ERROR, t_quantile
from stepwatch._analysis.comparisons.run_pace import OCCASIONAL, RunPace, error_of_sum
from stepwatch._runfile import phases

# Until repeats show how much runs differ, they are taken to differ by this much at least,
# and that belief counts for as much as so many repeats.
_RUN_NOISE, _RUN_NOISE_WEIGHT = 0.015, 4
_BRIEF_NOISE = 0.06  # more for a second on the CPU, which may all fall into a slow spell
_BRIEFEST_S = 0.1  # that noise grows as runs get shorter, down to this
_UNSEEN = 1.10  # "no difference" means that a change of this size would have shown
_SAME = 1.02


@dataclass(frozen=True)
class _Cost:
    """One run's seconds for a unit of work."""

    by_phase: dict[str, float]
    error: float  # relative, from within the run
    noise: float  # relative, between runs

    @property
    def log(self) -> float:
        return math.log(max(sum(self.by_phase.values()), 1e-12))


def compare(
    a: Sequence[RunPace],
    b: Sequence[RunPace],
    paired: bool,
    notes: list[str],
    unit: str | None = None,
) -> Compared:
    """Compares B with A. With `paired`, each run of A was made beside one of B.

    Raises ValueError for a `unit` of work that not every run has counted.
    """
    if not (a and b):
        return Compared(paired=paired, notes=notes)
    unit, caveats = _unit([*a, *b], unit)
    counts, left_out = _occasional_phases([*a, *b], unit)
    costs = [[_cost(pace, unit, counts) for pace in side] for side in (a, b)]
    centre, reach = _paired(*costs) if paired and len(a) > 1 else _unpaired(*costs)
    ratio, low, high = (math.exp(centre + side * reach) for side in (0, -1, 1))
    verdict = _verdict(low, high)
    rows = _phases(*costs)
    moved = max(rows, key=lambda row: (row.b_s - row.a_s) * math.copysign(1, centre))
    if len(a) == len(b) == 1:
        caveats.append("one run of each can't show run-to-run noise: --commands repeats both")
    first, second = _side(a, costs[0]), _side(b, costs[1])
    per_step = a[0].work[unit].whole / a[0].work["step"].whole
    return Compared(
        ratio=ratio,
        interval=[low, high],
        verdict=verdict,
        unit=unit,
        paired=paired,
        phase=moved.phase if verdict in ("faster", "slower") else None,
        part=differences.moved_part(a, b, moved.phase, (moved.b_s - moved.a_s) * per_step)
        if verdict in ("faster", "slower")
        else None,
        memory_ratio=second.peak_bytes / first.peak_bytes
        if first.peak_bytes and second.peak_bytes
        else None,
        phases=rows,
        a=first,
        b=second,
        differences=differences.of_settings(a, b),
        notes=[*differences.of_losses(a[0], b[0]), *notes, *left_out, *caveats],
    )


def _verdict(low: float, high: float) -> str:
    if low > 1 or high < 1:
        return "slower" if low > 1 else "faster"
    return "no-difference" if low > 1 / _UNSEEN and high < _UNSEEN else "inconclusive"


def _unit(paces: list[RunPace], chosen: str | None) -> tuple[str, list[str]]:
    """Returns the unit of equal work, and any caveats. It is the step, if steps are alike."""
    shared = [unit for unit in paces[0].work if all(unit in pace.work for pace in paces)]
    if chosen is not None:
        if (unit := chosen.lower().removesuffix("s")) not in shared:
            raise ValueError(
                f"these runs can't be compared by {chosen}: give {' or '.join(shared)}"
            )
        return unit, []
    if len(shared) == 1:
        return "step", ["batch sizes are unknown, so steps are assumed to do equal work"]
    sizes = [pace.work[shared[-1]].whole / pace.work["step"].whole for pace in paces]
    if max(sizes) <= 1.001 * min(sizes):
        return "step", []
    is_unsure = shared[-1] == "token" and not all(pace.knows_padding for pace in paces)
    return shared[-1], ["padding was not measured, so it counts as work: see --unit"] * is_unsure


def _occasional_phases(paces: list[RunPace], unit: str) -> tuple[list[str], list[str]]:
    """Returns those that count, and a note on each of the others.

    One final checkpoint weighs more on a short run, and says nothing about the change.
    """
    lengths = [pace.work[unit].whole for pace in paces]
    is_equal, counts, notes = max(lengths) <= _SAME * min(lengths), [], []
    for phase in OCCASIONAL:
        times = [len(pace.occasional_s.get(phase, ())) for pace in paces]
        if is_equal or min(times) >= 2:
            counts.append(phase)
        elif max(times):
            notes.append(f"{phase} is left out: the runs differ in length, and it doesn't recur")
    return counts, notes


def _cost(pace: RunPace, unit: str, counts: list[str]) -> _Cost:
    work = pace.work[unit]
    by_phase = {phase: seconds / work.steady for phase, seconds in pace.training_s.items()}
    errors = [work.error]
    for phase in pace.occasional_s.keys() & counts:
        by_phase[phase] = float(pace.occasional_s[phase].sum()) / work.whole
        errors.append(error_of_sum(pace.occasional_s[phase]) / work.whole)
    spell = (
        _BRIEF_NOISE * pace.cpu_share / math.sqrt(max(_BRIEFEST_S, sum(pace.training_s.values())))
    )
    noise = max(_RUN_NOISE + spell, work.drift)
    return _Cost(by_phase, math.hypot(*errors) / max(sum(by_phase.values()), 1e-12), noise)


def _paired(a: list[_Cost], b: list[_Cost]) -> tuple[float, float]:
    logs = [other.log - one.log for one, other in zip(a, b, strict=True)]
    within = fmean(cost.error**2 for cost in (*a, *b)) * 2
    variance = max(float(np.var(logs, ddof=1)), within) / len(logs) + LEAST_ERROR**2
    return fmean(logs), t_quantile(len(logs) - 1) * math.sqrt(variance)


def _unpaired(a: list[_Cost], b: list[_Cost]) -> tuple[float, float]:
    both = (*a, *b)
    expected = fmean(cost.error**2 + cost.noise**2 for cost in both)
    squares = sum(float(np.var([cost.log for cost in side])) * len(side) for side in (a, b))
    freedom = len(both) - 2 + _RUN_NOISE_WEIGHT
    variance = (squares + _RUN_NOISE_WEIGHT * expected) / freedom * (1 / len(a) + 1 / len(b))
    centre = fmean(cost.log for cost in b) - fmean(cost.log for cost in a)
    return centre, t_quantile(freedom) * math.sqrt(variance + LEAST_ERROR**2)


def _phases(a: list[_Cost], b: list[_Cost]) -> list[PhaseChange]:
    names = dict.fromkeys(name for cost in (*a, *b) for name in cost.by_phase)

    def mean(side: list[_Cost], name: str) -> float:
        return fmean(cost.by_phase.get(name, 0.0) for cost in side)

    return [
        PhaseChange(name, mean(a, name), mean(b, name)) for name in sorted(names, key=phases.order)
    ]


def _side(paces: Sequence[RunPace], costs: list[_Cost]) -> Side:
    return Side(
        name=paces[0].name,
        runs=len(paces),
        unit_s=math.exp(fmean(cost.log for cost in costs)),
        warmup_s=fmean(pace.warmup_s for pace in paces),
        started_at=paces[0].started_at,
        command=paces[0].settings.get("command") or None,
        label=paces[0].label or paces[0].name,
        commit=paces[0].settings.get("git commit"),
        peak_bytes=median_low([one.peak_bytes or 0 for one in paces]) or None,
    )
