"""The FLOPs of a step, and how near that comes to what the device can do."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping

import numpy as np

from stepwatch._analysis.results import Flops
from stepwatch._analysis.training import Training
from stepwatch._runfile.notes import CompiledFlops, InspectedRound

_MOST_SPREAD = 0.25  # among rounds, for the same work

# TFLOP/s from NVIDIA's data sheets, without sparsity: float64, float32, TF32, and 16 bits.
# docs/layers.md says where they were read.
_DATA_SHEETS = {
    r"H[12]00 NVL": (None, 60, 418, 835),
    r"H100 PCIe": (51, 51, 378, 756),
    r"\bH[12]00": (67, 67, 495, 989),
    r"\bA100\b": (19.5, 19.5, 156, 312),
    r"\bA10$": (None, 31.2, 62.5, 125),
    r"\bL40S": (None, 91.6, 183, 362),
    r"\bL4$": (None, 30.3, 60, 121),
    r"\bT4$": (None, 8.1, None, 65),
    r"V100-SXM": (7.8, 15.7, None, 125),
    r"V100-PCIE": (7, 14, None, 112),
}


def data_sheet(device: str | None) -> dict[str, float]:
    """Returns a device's peaks in FLOPs a second, by precision."""
    rates = next((own for name, own in _DATA_SHEETS.items() if re.search(name, device or "")), None)
    if rates is None or "MIG" in (device or ""):  # a slice has the card's name, not its peak
        return {}
    # Those with no TF32 have no bfloat16 either.
    kinds = ("float64", "float32", "tf32", "float16", "bfloat16")
    peaks = zip(kinds, (*rates, rates[2] and rates[3]), strict=True)
    return {kind: rate * 1e12 for kind, rate in peaks if rate}


def flops_of(training: Training) -> Flops:
    process = training.process
    by_precision, unknown = per_step(training)
    if unknown or not by_precision:
        return Flops(why_unknown=unknown or "no matrix product or convolution was counted")
    total, step_s = sum(by_precision.values()), training.work.step_s.mean
    per_s, precision = (
        total / step_s if step_s else None,
        max(by_precision, key=by_precision.__getitem__),
    )
    sources = {
        f"the data sheet of {process.device_name}": data_sheet(process.device_name),
        "what `stepwatch selftest` measured": process.settings.measured_peaks,
    }
    for source, peaks in sources.items():
        if per_s and precision in peaks:
            # Each precision's share counts against its own peak.
            least_s = sum(n / peaks.get(kind, peaks[precision]) for kind, n in by_precision.items())
            peak = total / least_s
            if per_s <= peak:  # else it is no peak: a busy machine may have spoiled the measurement
                return Flops(total, per_s, peak, source, per_s / peak, precision)
    return Flops(total, per_s, precision=precision or None)


def per_step(training: Training) -> tuple[Mapping[str, float], str | None]:
    """Returns the FLOPs of the mean step by precision, and why they are unknown, if they are."""
    steps = training.table.steps
    if training.process.file.has(CompiledFlops):
        compiled = training.process.file.note(CompiledFlops)
        total = compiled.total or compiled.per_call * int(steps.cycles.sum())
        several = "the job trains several models" if training.is_a_part else None
        return {"": total / max(1, int(steps.count.sum()))}, compiled.unknown or several
    if training.process.settings.is_compiled:
        return {}, "operators can't be seen in a job that uses torch.compile"
    sites = {site for one in training.rounds for site in one.sites}
    counted = [one for one in training.rounds if one.count and set(one.sites) == sites]
    if not counted:
        return {}, "no whole step's operators were counted"
    if unknown := next(
        (one.count.unknown for one in counted if one.count and one.count.unknown), None
    ):
        return {}, unknown
    each = _scaled(training, counted)
    totals = np.array([sum(one.values()) for one in each])
    if totals.std() > _MOST_SPREAD * totals.mean():
        return {}, "its steps differ too much for a few to stand for all"
    return {kind: n / len(each) for kind, n in sum(each, Counter[str]()).items()}, None


def _scaled(training: Training, rounds: list[InspectedRound]) -> list[Counter[str]]:
    """Returns each round's count, scaled from its batches and passes to the mean ones."""
    steps = training.table.steps
    work = next((one for one in (steps.tokens, steps.samples) if one.min() > 0), steps.count)
    usual = work.sum() / steps.cycles.sum() * training.passes / steps.count.sum()

    def scaled(inspected: InspectedRound) -> Counter[str]:
        factor = usual / work[training.rows_of(inspected)].mean() / inspected.passes
        flops = inspected.count.flops if inspected.count else {}
        return Counter({kind: round(n * factor) for kind, n in flops.items()})

    return [*map(scaled, rounds)]
