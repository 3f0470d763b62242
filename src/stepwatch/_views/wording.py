"""The sentences that the terminal and Markdown reports share."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterable

from stepwatch._analysis import startup
from stepwatch._analysis.results import (
    AttemptRow,
    ChangeRow,
    Compiled,
    DeviceMemory,
    DeviceUse,
    EpochRow,
    Flops,
    HostMemory,
    IdleTime,
    JobError,
    LayerRow,
    Means,
    MemoryUse,
    PhaseRow,
    Progress,
    StackFrame,
    SystemUse,
    Work,
)
from stepwatch._findings import hang, slow_startup
from stepwatch._findings.finding import Finding
from stepwatch._findings.job_report import JobReport, TrainingRow
from stepwatch._runfile import phases
from stepwatch._units import clock, counted, duration, percent, size, three_digits

NOT_MEASURED = "not measured"
_MOST_EPOCHS = 16  # whose times are all listed
_MOST_OF_THE_LOOP = 0.8  # if steps take less, a rate within them would mislead

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: object) -> str:
    """Returns a user's text with no escape code or line break left in it."""
    return _CONTROL.sub("?", str(text))


def time(seconds: float | None) -> str:
    return NOT_MEASURED if seconds is None else duration(seconds)


def headline(report: JobReport) -> str:
    parts = [report.status or "not recorded"]
    if report.status in ("failed", "killed") and (status := report.exit_status):
        parts[0] += f" (signal {-status})" if status < 0 else f" (exit status {status})"
    if report.wall_s is not None:
        parts.append(f"wall {duration(report.wall_s)}")
    if report.loop_s is not None:
        parts.append(f"loop {duration(report.loop_s)}")
    if len(report.ranks) > 1:
        parts.append(f"mean of {len(report.ranks):,} ranks")
    return ", ".join(parts)


def facts(report: JobReport) -> list[tuple[str, str]]:
    """Returns a label and a text for each figure that was measured."""
    train = report.train
    lines = _of_steps(train, report.steps_per_update, _running_s(report)) if train.steps else []
    if train.generated_tokens:
        lines.append(("generated", _generated(report)))
    if train.batch_s is not None:
        lines.append(("per batch", _per_batch(report)))
    if not train.steps and train.epochs:
        mean = sum(epoch.wall_s for epoch in report.epochs) / len(report.epochs)
        lines.append(("work", f"{counted(train.epochs, 'epoch')}, {duration(mean)} each"))
    if report.changes:
        lines.append(("changed", ", ".join(map(_change, report.changes))))
    if report.flops.per_step:
        lines.append(("flops", _flops(report.flops)))
    if report.startup and "slow-startup" not in (one.kind for one in report.findings):
        lines.append(("startup", plain(slow_startup.in_words(startup.by_stage(report.startup)))))
    if len(report.trainings) > 1:
        lines.append(("trainings", _trainings(report.trainings)))
    # How plain steps were found helps nobody, but a label that may be wrong needs its reason.
    for what in sorted(inferred(report).keys() & {phases.VALIDATION, phases.ROLLOUT}):
        lines.append(("inferred", plain(f"{what}: {report.basis[what].why}")))
    if restarts := report.attempts[:-1]:
        lines.append(("restarts", _restarts(restarts)))
    if waited := [(r.waited_s, r.rank) for r in report.ranks if r.waited_s is not None]:
        (least, last), (most, first) = min(waited), max(waited)
        text = f"rank {first} waited most for others ({duration(most)})"
        lines.append(("ranks", f"{text}, rank {last} least ({duration(least)})"))
    if report.progress.culprit and not report.progress.hang:
        lines.insert(0, ("cause", plain(hang.of_culprit(report.progress.culprit))))
    elif report.status == "killed" and report.progress.phase:
        lines.insert(0, ("killed", last_seen(report.progress)))
    elif report.status == "running" and report.progress.phase:
        lines.insert(0, ("now", _now(report)))
    last_epoch = (
        next((e for e in reversed(report.epochs) if e.metrics), None) if report.metrics else None
    )
    if means := (last_epoch or report).metrics:
        scope = f"epoch {last_epoch.number}" if last_epoch else "whole run"
        lines.append(("metrics", f"{metrics(means)} ({scope})"))
    if told := _lines(report):
        lines.append(("lines", told))
    if report.compiles:
        lines.append(("compiled", _compiles(report.compiles)))
    if report.device:
        lines.append(("device", _device(report.device)))
        if report.device.idle and report.loop_s:
            lines.append(("idle", _idle(report.device.idle, report.loop_s)))
    if host := report.memory.host:
        lines.append(("memory", _memory(host, report.memory.device)))
    if report.system and (used := _system(report.system)):
        lines.append(("system", used))
    for kind, spent in report.beside_s.items():
        longest = sorted(spent.items(), key=lambda item: -item[1])[:3]
        parts = ", ".join(f"{plain(phase)} {duration(seconds)}" for phase, seconds in longest)
        lines.append((kind, f"{parts} (summed, in parallel with the loop)"))
    if report.own_cost_s is not None and report.wall_s:
        share = percent(report.own_cost_s / report.wall_s)
        lines.append(("own cost", f"about {duration(report.own_cost_s)}, {share} of the run"))
    return lines


def _change(row: ChangeRow) -> str:
    place = f" at {row.where}" if row.where else "" if row.edit else " (nothing to change)"
    return plain(f"{row.setting}={str(row.value).lower()}{place}")


def _flops(flops: Flops) -> str:
    def scaled(count: float) -> str:
        power = min(5, max(0, int(math.log10(count) // 3)))
        return f"{three_digits(count / 1000**power)} {' kMGTP'[power].strip()}FLOP"

    parts = [f"{scaled(flops.per_step or 1)} a step"]
    if flops.per_s:
        parts.append(f"{scaled(flops.per_s)}/s")
    if flops.utilisation is not None:
        peak = f"the {flops.precision} peak, from {flops.peak_from}"
        parts.append(plain(f"{percent(flops.utilisation)} of {peak}"))
    return ", ".join(parts)


def layer_name(row: LayerRow) -> str:
    return plain(f"{row.name} ({f'{row.count} x ' * (row.count > 1)}{row.type})")


def _restarts(ended: list[AttemptRow]) -> str:
    down = sum(one.down_s or 0.0 for one in ended)
    unsaved = sum(one.unsaved_s or 0.0 for one in ended)
    text = f"{len(ended):,}, after {counted(sum(one.steps for one in ended), 'step')}"
    if all(one.down_s is None for one in ended):
        return text
    if all(one.unsaved_s is None for one in ended):
        return f"{text}; lost: {duration(down)} without training (no checkpoint was seen)"
    return (
        f"{text}; lost: {duration(down + unsaved)} ({duration(down)} without training, "
        f"{duration(unsaved)} of unsaved work)"
    )


def advice(finding: Finding) -> str:
    predicted = finding.prediction
    return f"{finding.advice} {predicted.message}" if predicted else str(finding.advice)


def _lines(report: JobReport) -> str:
    """Returns the costliest lines that the verdict doesn't name already."""
    told, parts = {report.findings[0].where}, []
    for row in report.lines:
        if row.where not in told and row.time_s >= 0.03 * (report.loop_s or 0.0):
            told.add(row.where)
            where = row.phase if row.source == "loop" else row.source
            parts.append(plain(f"{row.where} {duration(row.time_s)} ({where})"))
    return ", ".join(parts[:2])


def _memory(host: HostMemory, device: DeviceMemory | None) -> str:
    def peak(used: MemoryUse) -> str:
        limit = f" of {size(used.limit_bytes)}" if used.limit_bytes else ""
        phase = max(used.by_phase, key=used.by_phase.__getitem__)
        return f"{size(used.peak_bytes)}{limit}" + f", in {phase}" * (
            phase not in ("other", "loop")
        )

    text = f"peak {peak(host)}"
    if host.workers_bytes and host.workers_bytes > host.peak_bytes / 20:
        text += f", with up to {size(host.workers_bytes)} in child processes"
    if device:
        reserved = f" ({size(device.reserved_bytes)} reserved)" if device.reserved_bytes else ""
        text = f"device {peak(device)}{reserved}; host {text}"
    return text


def _system(used: SystemUse) -> str:
    parts = []
    if used.cores_used is not None and used.cores:
        cores = used.cores_used + (used.workers_cores_used or 0.0)
        parts.append(f"{cores:.1f} of {used.cores:.3g} core{'s' * (used.cores != 1)}")
    if used.disk_read_bytes_per_s is not None:
        parts.append(f"disk reads {used.disk_read_bytes_per_s / 1e6:,.1f} MB/s")
    if used.gc_s:
        parts.append(f"GC {duration(used.gc_s)}")
    return ", ".join(parts)


def _place(progress: Progress) -> str:
    line = f" at {plain(progress.where)}" if progress.where else ""
    total = f" of {progress.steps:,}" if progress.steps else ""
    return f"in {plain(progress.phase)} after step {progress.step or 0:,}{total}{line}"


def last_seen(progress: Progress) -> str:
    return f"last seen {_place(progress)}"


def time_left(progress: Progress) -> str:
    if progress.eta_s is None:
        return ""
    scope = "" if progress.eta_scope in (None, "job") else f" in this {progress.eta_scope}"
    return f"{clock(progress.eta_s)} left{scope}{' at the latest' * progress.at_the_latest}"


def eta_range(progress: Progress) -> str:
    has_one = progress.eta_s and progress.eta_range_s
    return "({} to {})".format(*map(clock, progress.eta_range_s or ())) if has_one else ""


def no_eta(why: str) -> str:
    return plain(f"no ETA. {why} Give the length with --epochs or --steps.")


def _now(report: JobReport) -> str:
    progress, plan = report.progress, report.basis["plan"]
    left = f"{time_left(progress)} {eta_range(progress)}".strip()
    if not (left or plan.source) and progress.step:
        left = no_eta(plan.why)
    return f"{_place(progress)}; {left}" if left else _place(progress)


def failure(error: JobError) -> str:
    place = f" at {error.where}" if error.where else ""
    if error.type == "SystemExit" and (error.message or "").isdecimal():  # or `os._exit`
        return plain(f"Failed{place} with exit status {error.message}")
    message = f": {' '.join(error.message.split())}" if error.message else ""
    return plain(f"Failed{place} with {error.type}{message}")


def inferred(report: JobReport) -> dict[str, str]:
    """Returns the reason for each figure that no trainer or mark gave."""
    found = {what: one.why for what, one in report.basis.items() if one.source == "inferred"}
    return {
        what: why for what, why in found.items() if what != "plan" or report.status == "running"
    }


def _trainings(rows: list[TrainingRow]) -> str:
    each = (
        f"{counted(one.train.steps or 0, 'step')} in {time(one.loop_s)} ({one.findings[0].kind})"
        for one in rows
    )
    return f"{len(rows):,} models: {'; '.join(each)}"


def stack(frames: list[StackFrame]) -> list[str]:
    """Returns a line for each frame, innermost last as in a traceback."""
    return [plain(f"  {one.file}:{one.line} in {one.function}") for one in frames]


def _generated(report: JobReport) -> str:
    train = report.train
    rows = [row for row in report.phases if phases.GENERATE in row.path and row.loop_s]
    whole_s = sum(row.loop_s for row in rows if row.path[-1] == phases.GENERATE)
    text = f"{train.generated_tokens:,} tokens"
    if train.generated_tokens_per_s and whole_s:
        prompt_s = sum(row.loop_s for row in rows if row.path[-1] == phases.PROMPT)
        text += f", {three_digits(train.generated_tokens_per_s)} a second over the loop"
        text += f"; prompts take {percent(prompt_s / whole_s)} of generating" * bool(prompt_s)
    if train.ended_share is None:
        return f"{text}; padding after a sequence's end counts too"
    return f"{text}; {percent(train.ended_share)} of decoding is for sequences that had ended"


def _of_steps(
    train: Work, steps_per_update: float | None, loop_s: float | None
) -> list[tuple[str, str]]:
    unit, step = plain(train.unit), train.step_s
    counts = {"step": train.steps, "update": train.updates, "epoch": train.epochs}
    parts = [counted(count, noun) for noun, count in counts.items() if count is not None]
    parts.append(f"{unit} {NOT_MEASURED}" if train.samples is None else f"{train.samples:,} {unit}")
    if train.tokens is not None:
        parts.append(f"{train.tokens:,} tokens")
    if train.padding:
        parts.append(f"{percent(train.padding)} padding")
    lines = [("work", ", ".join(parts))]
    if train.environment_steps and train.environment_steps_per_s:
        rate = f"{three_digits(train.environment_steps_per_s)} a second over the loop"
        lines.append(("rollout", f"{counted(train.environment_steps, 'environment step')}, {rate}"))
    if step.mean is None:
        return lines
    if steps_per_update and step.mean:  # first, since a trainer's user counts these as steps
        each_s = step.mean * steps_per_update
        text = f"mean {duration(each_s)} for {round(steps_per_update, 1):g} steps of one batch each"
        lines.append(("update", f"{text}, {three_digits(1 / each_s)} updates/s"))
    times = {"mean": step.mean, "median": step.p50, "p95": step.p95, "max": step.max}
    lines.append(("step", ", ".join(f"{label} {time(one)}" for label, one in times.items())))
    rates = [f"{three_digits(1 / step.mean)} steps/s"] if step.mean else []
    if train.samples_per_s is not None:
        rates.insert(0, f"{three_digits(train.samples_per_s)} {unit}/s")
    if train.tokens_per_s is not None:
        rates[-1:] = [f"{three_digits(train.tokens_per_s)} tokens/s"]
    if train.padding and train.real_tokens_per_s is not None:
        rates[-1] += f" ({three_digits(train.real_tokens_per_s)} real)"
    warmup = "no warm-up"
    if train.warmup_steps:
        warmup = f"warm-up left out: {counted(train.warmup_steps, 'step')}, {time(train.warmup_s)}"
    scope = ""
    if loop_s and (train.batch_s or 0.0) * (train.steps or 0) < _MOST_OF_THE_LOOP * loop_s:
        amounts = {"tokens": train.tokens, unit: train.samples, "steps": train.steps}
        noun, amount = next((noun, amount) for noun, amount in amounts.items() if amount)
        scope = f" within steps, {three_digits(amount / loop_s)} {noun}/s over the loop"
    lines.append(("rate", f"{', '.join(rates) or NOT_MEASURED}{scope}; {warmup}"))
    return lines


def _compiles(compiles: list[Compiled]) -> str:
    parts = []
    for one in compiles[:2]:
        again = f" {one.count} times" if one.count > 1 else ""
        parts.append(f"{plain(one.name)}{again} ({duration(one.time_s)})")
    return ", ".join(parts + [f"{len(compiles) - 2} more"] * (len(compiles) > 2))


def _device(device: DeviceUse) -> str:
    count = len(device.indices or ())
    parts = [f"{count} x " * (count > 1) + plain(device.name)]
    if device.utilisation is not None:
        parts.append(f"{percent(device.utilisation)} busy")
    return ", ".join(parts + ["synchronised"] * device.exact)


def _idle(idle: IdleTime, loop_s: float) -> str:
    text = f"{percent(idle.total_s / loop_s)} of the loop ({duration(idle.total_s)})"
    if idle.at_most_s - idle.total_s > 0.02 * loop_s:
        text += f", at most {percent(idle.at_most_s / loop_s)}"
    parts = []
    for phase, seconds in idle.time_s.items():
        line = next((f" at {one.where}" for one in idle.lines if one.phase == phase), "")
        parts += [plain(f"{phase} {percent(seconds / loop_s)}{line}")] * (seconds >= loop_s / 100)
    return f"{text}; the host was in {', '.join(parts[:3])}" if parts else text


def metrics(means: Means) -> str:
    return ", ".join(
        f"{'val ' * (mode == 'validation')}{plain(name)} {mean:.4g}"
        for mode, named in means.items()
        for name, mean in named.items()
    )


def loop_share(report: JobReport, row: PhaseRow) -> float | None:
    """Returns a phase's share of the loop, or None if it lies outside."""
    in_loop = row.loop_s or (not row.total_s and row.path[-1] in report.loop_time_s)
    has_one = in_loop and _running_s(report) > 0 and phases.PAUSED not in row.path
    return row.loop_s / _running_s(report) if has_one else None


def _running_s(report: JobReport) -> float:
    """Returns the loop's time without its pauses."""
    return (report.loop_s or 0.0) - report.loop_time_s.get(phases.PAUSED, 0.0)


def _per_batch(report: JobReport) -> str:
    """Returns the time for a batch in each epoch, or in the first and last few of many."""
    text = f"{time(report.train.batch_s)} over the run"
    times = _batch_times(report.epochs, _MOST_EPOCHS + 1)
    if (count := len(times)) > _MOST_EPOCHS:
        times, count = (
            times[:3] + _batch_times(reversed(report.epochs), 3)[::-1],
            len(report.epochs),
        )
    if len(units := {one.rpartition(" ")[2] for one in times}) == 1 and " " in times[0]:
        numbers = [one.split()[0] for one in times]
        return f"{text}; by epoch ({units.pop()}): {_elided(numbers, count, _MOST_EPOCHS)}"
    return f"{text}; by epoch: {_elided(times, count, 10)}" if times else text


def _batch_times(epochs: Iterable[EpochRow], most: int) -> list[str]:
    return [*itertools.islice((duration(e.batch_s) for e in epochs if e.batch_s is not None), most)]


def _elided(items: list[str], count: int, most: int) -> str:
    """`items` holds at least the first three and the last three of so many."""
    if count > most:
        items = [*items[:3], f".. {count - 6:,} more ..", *items[-3:]]
    return ", ".join(items)
