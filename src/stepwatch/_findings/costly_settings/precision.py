"""The model computes in a wider type than it needs."""

from __future__ import annotations

from collections.abc import Iterator

from stepwatch._analysis import flops
from stepwatch._analysis.job import Job
from stepwatch._findings import gain, inspected_operators, thresholds
from stepwatch._findings.costly_settings import costly
from stepwatch._findings.finding import Finding
from stepwatch._findings.ledger import Ledger


def find(job: Job, ledger: Ledger) -> Iterator[Finding]:
    process, steps = job.training.process, job.training.work.steps or 0
    counted, sheet = flops.per_step(job.training)[0], flops.data_sheet(process.device_name)
    peaks, model_s = sheet or process.settings.measured_peaks, ledger.model_s()

    def least_s(precision: str) -> float:
        """Returns the time that these products take even at the device's peak."""
        return min(model_s, counted.get(precision, 0) * steps / peaks.get(precision, float("inf")))

    if counted.get("float64", 0) > thresholds.MAIN_PART * sum(counted.values()):
        on_cpu = min(inspected_operators.in_products_s(job), model_s)
        is_busy = (
            process.device_name
            and model_s > thresholds.OPERATOR_S * inspected_operators.per_step(job) * steps
        )
        seconds = on_cpu or (model_s if is_busy else 0.0)
        if ledger.severity(seconds / 2):
            yield costly(
                ledger,
                "float64",
                cost=ledger.claim_of_model(seconds / 2),
                evidence=f"the model computes in float64{{at}}, which takes "
                f"{ledger.of_loop(seconds)}",
                where=process.settings.lines.get("float64"),
                edit="Unless it needs the precision, call .float() on the model and its inputs.",
                # A CPU's vectors hold twice as many. A GPU gains between nothing and sixtyfold.
                prediction=gain.between(job, "In float32", on_cpu / 3, model_s * 0.6)
                if on_cpu
                else None,
            )
    elif "tf32" in sheet and ledger.severity(seconds := least_s("float32")) == "severe":
        saved = seconds * (1 - sheet["float32"] / sheet["tf32"])
        yield costly(
            ledger,
            "tf32",
            cost=ledger.claim_of_model(saved),
            evidence="matrix products run in float32 with TF32 and autocast off, which takes "
            f"at least {ledger.of_loop(seconds)} on {process.device_name}",
            where=None,
            edit='Call torch.set_float32_matmul_precision("high"), or use bfloat16 autocast. '
            "Both lose some precision.",
            prediction=gain.between(job, "With TF32", saved / 2, min(1.5 * saved, 0.9 * model_s)),
        )
