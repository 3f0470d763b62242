"""A debugging flag is still on."""

from __future__ import annotations

from collections.abc import Iterator

from stepwatch._analysis import lines
from stepwatch._analysis.job import Job
from stepwatch._findings import gain, inspected_operators, thresholds
from stepwatch._findings.costly_settings import costly
from stepwatch._findings.finding import Finding
from stepwatch._findings.ledger import Ledger
from stepwatch._runfile import phases

_RUN_OP_BY_OP = {
    "run_eagerly": (
        "eager execution is on{at}, so each operator is called from Python",
        "Remove run_eagerly=True, or tf.config.run_functions_eagerly(True).",
    ),
    "jax_disable_jit": (
        "jax_disable_jit is on{at}, so each operator is called from Python",
        "Turn jax_disable_jit off.",
    ),
}


def find_anomaly_detection(job: Job, ledger: Ledger) -> Iterator[Finding]:
    process = job.training.process
    if "detect_anomaly" not in process.settings.flags:
        return
    least = inspected_operators.in_the_loop(job, lambda one: one.nodes * one.stack_ns / 1e9 or None)
    model_s = ledger.model_s(phases.FORWARD, phases.BACKWARD)
    evidence, prediction = "anomaly detection is on{at}", None
    if process.device_name and ledger.severity(model_s):
        cost = model_s
        evidence += ", so backward waits for the device after each operator"
    elif ledger.severity(2 * least):
        # Keeping the stack is the measured part. Checking each gradient takes as long or longer.
        least = min(least, model_s / 2)
        most = min(4 * least, 0.9 * model_s)
        cost, prediction = (least + most) / 2, gain.between(job, "With it off", least, most)
        evidence += (
            ": it records a stack trace and checks the gradient for each of a step's "
            f"{inspected_operators.per_step(job):,.0f} operators"
        )
    else:
        return
    yield costly(
        ledger,
        "detect_anomaly",
        cost=ledger.claim_of_model(cost, phases.FORWARD, phases.BACKWARD),
        evidence=f"{evidence}; forward and backward take {ledger.of_loop(model_s)}",
        where=process.settings.flags["detect_anomaly"],
        edit="Turn it off: torch.autograd.set_detect_anomaly(False), or detect_anomaly=False.",
        prediction=prediction,
    )


def find_op_by_op(job: Job, ledger: Ledger) -> Iterator[Finding]:
    flags = job.training.process.settings.flags
    for flag in flags.keys() & _RUN_OP_BY_OP:
        if ledger.severity(model_s := ledger.model_s()) == "severe":
            evidence, edit = _RUN_OP_BY_OP[flag]
            evidence += f"; the model takes {ledger.of_loop(model_s)}"
            cost = ledger.claim_of_model(model_s)
            yield costly(ledger, flag, cost=cost, evidence=evidence, where=flags[flag], edit=edit)


def find_nan_checks(job: Job, ledger: Ledger) -> Iterator[Finding]:
    training, flag = job.training, "jax_debug_nans"
    if flag not in training.process.settings.flags:
        return
    checking = lines.share_of(
        [lines.in_loop(training, training.table.training_nodes())],
        lambda stack: stack.innermost and "check" in stack.innermost.function,
    )
    training_s = float(training.table.training_s.sum())
    seconds = checking.value * training_s
    if ledger.severity(checking.least * training_s):
        yield costly(
            ledger,
            flag,
            cost=ledger.claim_of_model(seconds),
            evidence=f"{flag} is on{{at}}: waiting for each result and checking it takes "
            f"{ledger.of_loop(seconds)}",
            where=training.process.settings.flags[flag],
            edit=f"Turn {flag} off.",
        )


def find_blocking_launches(job: Job, ledger: Ledger) -> Iterator[Finding]:
    flags, flag = job.training.process.settings.flags, "cuda_launch_blocking"
    # With no queue, the host's own time for each operator is no longer hidden.
    launching = inspected_operators.in_the_loop(job, lambda one: one.nodes) * thresholds.OPERATOR_S
    hidden = ledger.left_s(phases.DATA) + ledger.left_s(phases.OTHER)
    if flag in flags and ledger.severity(min(launching, ledger.model_s()) + hidden):
        yield costly(
            ledger,
            flag,
            cost=ledger.claim_of_model(launching),
            evidence="CUDA_LAUNCH_BLOCKING=1 is set{at}, so the host waits for each of a step's "
            f"{inspected_operators.per_step(job):,.0f} operators, "
            "and the device sits idle in between",
            where=flags[flag],
            edit="Unset CUDA_LAUNCH_BLOCKING.",
        )
