"""The healthy verdict: most of the loop goes to the model. It names layers and a slow line."""

from __future__ import annotations

from collections.abc import Iterator

from stepwatch._analysis import flops, layers, lines
from stepwatch._analysis.events.lookups import call_sites_of
from stepwatch._analysis.job import Job
from stepwatch._analysis.lines import Line
from stepwatch._analysis.results import LayerRow
from stepwatch._analysis.whatif.prediction import Change
from stepwatch._findings import generating, next_commands, slowdown, thresholds, unexplained
from stepwatch._findings.finding import Finding, where
from stepwatch._findings.ledger import Ledger
from stepwatch._runfile import phases
from stepwatch._runfile.notes import Frameworks
from stepwatch._units import percent

_MOST_NAMED = 3
_MODULE_CALLS = ("forward", "__call__", "_call_impl")


def find_leading(job: Job, ledger: Ledger, found: list[Finding]) -> Iterator[Finding]:
    """Yields the verdict on where most of the time goes, unless a severe finding is the verdict."""
    share = ledger.model_share
    severe = [one for one in found if one.severity == "severe"]
    if share >= thresholds.MODEL_HOLDS_THE_LOOP:  # a rollout is no waste, so the larger part leads
        severe = [one for one in severe if one.phase != phases.ROLLOUT]
    if not all(map(slowdown.is_a_passing_stall_of_the_model, severe)):
        return
    least = thresholds.MODEL_HOLDS_THE_LOOP if found else thresholds.MODEL_OUTWEIGHS_THE_REST
    if share >= least:
        yield _compute_bound(job, ledger)
    elif not (job.progress.hang or (found and ledger.model_work)):
        yield unexplained.finding_of(job, ledger)


def _compute_bound(job: Job, ledger: Ledger) -> Finding:
    work, explain = ledger.model_work, next_commands.in_words(next_commands.explain(job))
    advice = f"To see which lines and operators take that time, run {explain}."
    inside, line = _top_layers(job, ledger) + _distance_from_peak(job), None
    if slow := _slow_line(job, ledger):
        line, seconds = slow
        share = line.share.in_words(ledger.share(seconds) / line.share.value)
        inside += f" In forward, {line} takes {share} of the loop."
        advice = f"To go faster, start with that line. For its operators, run {explain}."
    if specific := _specific_advice(job, ledger):
        advice = f"{specific} For more, run {explain}."
    frameworks = job.noted(Frameworks).keys()
    if max(work, key=work.__getitem__) == phases.GENERATE:
        advice = generating.advice(job)
    elif frameworks & {"xgboost", "lightgbm"} and work.keys() == {phases.COMPUTE}:
        advice = (
            "Growing the trees takes the time: try more threads, fewer bins or shallower trees."
        )
    elif not frameworks & {"torch", "jax", "tensorflow"}:
        advice = (
            "To go faster, speed up the model itself: `stepwatch report --source` has its lines."
        )
    if job.training_workers:
        faster = job.replay.predict(Change(faster={phases.COMPUTE: 2}))
        if faster.loop_s - faster.predicted_loop_s < sum(work.values()) / 4:
            how_much = "nothing" if faster.speedup < thresholds.NEGLIGIBLE_GAIN else "little"
            advice = f"A faster model would gain {how_much}: the loader is the next bottleneck."
    return Finding(
        kind="compute-bound",
        phase=max(work, key=work.__getitem__),
        cost_s=0.0,
        message=f"Compute-bound: {_split(ledger)}; {ledger.data_wait_in_words()}"
        f"{ledger.own_time_in_words()}.{inside}",
        where=where(line),
        advice=advice,
    )


def _split(ledger: Ledger) -> str:
    passes = dict(ledger.model_work)
    update_s = passes.pop(phases.OPTIMIZER, 0.0)
    text = f"the model takes {ledger.of_loop(sum(passes.values()))}"
    if phases.FORWARD in passes and phases.BACKWARD in passes:
        larger = max(phases.FORWARD, phases.BACKWARD, key=passes.__getitem__)
        text += f", with {percent(ledger.share(passes[larger]))} in {larger}"
    if ledger.severity(update_s):
        text += f", and the optimizer {percent(ledger.share(update_s))}"
    return text


def _distance_from_peak(job: Job) -> str:
    used = flops.flops_of(job.training).utilisation
    return f" It runs at {percent(used)} of the device's peak." if used else ""


def _top_layers(job: Job, ledger: Ledger) -> str:
    rows = layers.explaining(layers.layers_of(job.training))
    named = [row for row in rows if ledger.share(row.time_s) >= thresholds.NAMED_LAYER]
    if len(rows) == 1 and not rows[0].depth:  # it would only repeat the model's share
        return ""
    parts = [f"{_label(row)} {percent(ledger.share(row.time_s))}" for row in named[:_MOST_NAMED]]
    return f" Top layers: {', '.join(parts)}." if parts else ""


def _label(row: LayerRow) -> str:
    kind = f"{row.count} x {row.type}" if row.count > 1 else row.type
    return f"{row.name} ({kind})" if row.depth else row.name


def _slow_line(job: Job, ledger: Ledger) -> tuple[Line, float] | None:
    """Returns a line of the user's own `forward` that calls no module, with its seconds."""
    calling = {site.where for site in call_sites_of(job.training.process.file).values()}
    for line in lines.busiest(job.samples_of(phases.FORWARD)):
        seconds, frame = line.share.value * ledger.left_s(phases.FORWARD), line.frame
        calls_a_module = frame.where in calling or (line.library or "").endswith(_MODULE_CALLS)
        surely = line.share.least * ledger.left_s(phases.FORWARD)
        if frame.is_users and not calls_a_module and ledger.share(surely) >= thresholds.NAMED_LAYER:
            return line, seconds
    return None


def _specific_advice(job: Job, ledger: Ledger) -> str | None:
    """Returns only what this run gives cause for."""
    model_s = ledger.model_s(phases.FORWARD, phases.BACKWARD)
    settings = job.training.process.settings
    if settings.autocast == "float16" and not job.training.process.device_name:
        return "It runs under float16 autocast on a CPU, and few CPUs are fast in float16."
    if settings.recomputes:
        return (
            "Activation checkpointing runs forward again within backward. "
            "If memory allows, turn it off."
        )
    models = [row for row in layers.layers_of(job.training) if not row.depth]
    frozen = [row for row in models if not row.backward_s and row.time_s > model_s / 2]
    if frozen and any(row.backward_s for row in models):
        return (
            f"{frozen[0].name} runs with no backward pass. If it is frozen and its inputs repeat, "
            "compute its outputs once and keep them."
        )
    return None
