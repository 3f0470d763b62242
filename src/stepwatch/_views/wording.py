"""The sentences that the terminal and Markdown reports share."""

from __future__ import annotations

import re

from stepwatch._analysis.data import Data
from stepwatch._findings import hang
from stepwatch._units import clock, counted, duration, percent, three_digits

NOT_MEASURED = "not measured"

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: object) -> str:
    """Users' names stay text: no escape code or line break gets through."""
    return _CONTROL.sub("?", str(text))


def time(seconds: float | None) -> str:
    return NOT_MEASURED if seconds is None else duration(seconds)


def headline(report: Data) -> str:
    parts = [report["status"] or "not recorded"]
    if report["status"] in ("failed", "killed") and (status := report["exit_status"]):
        parts[0] += f" (signal {-status})" if status < 0 else f" (exit status {status})"
    if report["wall_s"] is not None:
        parts.append(f"wall {duration(report['wall_s'])}")
    if report["loop_s"] is not None:
        parts.append(f"loop {duration(report['loop_s'])}")
    if len(report["ranks"]) > 1:
        parts.append(f"mean of {len(report['ranks']):,} ranks")
    return ", ".join(parts)


def facts(report: Data) -> list[tuple[str, str]]:
    """Labelled lines, of those figures that there are."""
    train = report["train"]
    lines = _of_steps(train) if train["steps"] else []
    if not train["steps"] and train["epochs"]:
        mean = sum(epoch["wall_s"] for epoch in report["epochs"]) / len(report["epochs"])
        lines.append(("work", f"{counted(train['epochs'], 'epoch')}, {duration(mean)} each"))
    if restarts := report["attempts"][:-1]:
        lines.append(("restarts", _restarts(restarts)))
    if waited := [(r["waited_s"], r["rank"]) for r in report["ranks"] if r["waited_s"] is not None]:
        (least, last), (most, first) = min(waited), max(waited)
        text = f"rank {first} waited most for others ({duration(most)})"
        lines.append(("ranks", f"{text}, rank {last} least ({duration(least)})"))
    if report["progress"]["culprit"] and not report["progress"]["hang"]:
        lines.insert(0, ("cause", plain(hang.of_culprit(report["progress"]["culprit"]))))
    elif report["status"] == "killed" and report["progress"]["phase"]:
        lines.insert(0, ("killed", last_seen(report["progress"])))
    elif report["status"] == "running" and report["progress"]["phase"]:
        lines.insert(0, ("now", _now(report["progress"])))
    last_epoch = next((e for e in reversed(report["epochs"]) if e["metrics"]), None)
    if means := (last_epoch or report)["metrics"]:
        scope = f"epoch {last_epoch['number']}" if last_epoch else "whole run"
        lines.append(("metrics", f"{metrics(means)} ({scope})"))
    if told := _lines(report):
        lines.append(("lines", told))
    if report["compiles"]:
        lines.append(("compiled", _compiles(report["compiles"])))
    if report["device"]:
        lines.append(("device", _device(report["device"])))
    if report["system"] and (used := _system(report["system"])):
        lines.append(("system", used))
    for kind, spent in report["beside_s"].items():
        longest = sorted(spent.items(), key=lambda item: -item[1])[:3]
        parts = ", ".join(f"{plain(phase)} {duration(seconds)}" for phase, seconds in longest)
        lines.append((kind, f"{parts} (beside the loop, summed)"))
    if report["own_cost_s"] is not None and report["wall_s"]:
        share = percent(report["own_cost_s"] / report["wall_s"])
        lines.append(("own cost", f"about {duration(report['own_cost_s'])}, {share} of the run"))
    return lines


def _restarts(ended: list[Data]) -> str:
    down, unsaved = (sum(one[key] or 0.0 for one in ended) for key in ("down_s", "unsaved_s"))
    text = f"{len(ended):,}, after {counted(sum(one['steps'] for one in ended), 'step')}"
    if all(one["down_s"] is None for one in ended):
        return text
    if all(one["unsaved_s"] is None for one in ended):
        return f"{text}; lost: {duration(down)} without training (no checkpoint was seen)"
    return (
        f"{text}; lost: {duration(down + unsaved)} ({duration(down)} without training, "
        f"{duration(unsaved)} of unsaved work)"
    )


def advice(finding: Data) -> str:
    predicted = finding["prediction"]
    return f"{finding['advice']} {predicted['message']}" if predicted else str(finding["advice"])


def _lines(report: Data) -> str:
    """Those that matter, and that the verdict doesn't name already."""
    told, parts = {report["findings"][0]["where"]}, []
    for row in report["lines"]:
        if row["where"] not in told and row["time_s"] >= 0.03 * report["loop_s"]:
            told.add(row["where"])
            where = row["phase"] if row["source"] == "loop" else row["source"]
            parts.append(plain(f"{row['where']} {duration(row['time_s'])} ({where})"))
    return ", ".join(parts[:2])


def _system(used: Data) -> str:
    parts = []
    if used["cores_used"] is not None and used["cores"]:
        cores = used["cores_used"] + (used["workers_cores_used"] or 0.0)
        parts.append(f"{cores:.1f} of {used['cores']:.3g} cores")
    if used["peak_memory_bytes"]:
        parts.append(f"memory {used['peak_memory_bytes'] / 1e6:,.0f} MB")
    if used["disk_read_bytes_per_s"] is not None:
        parts.append(f"disk reads {used['disk_read_bytes_per_s'] / 1e6:,.1f} MB/s")
    if used["gc_s"]:
        parts.append(f"GC {duration(used['gc_s'])}")
    return ", ".join(parts)


def _place(progress: Data) -> str:
    line = f" at {plain(progress['where'])}" if progress["where"] else ""
    total = f" of {progress['steps']:,}" if progress["steps"] else ""
    return f"in {plain(progress['phase'])} after step {progress['step']:,}{total}{line}"


def last_seen(progress: Data) -> str:
    return f"last seen {_place(progress)}"


def _now(progress: Data) -> str:
    if progress["eta_s"] is None:
        return _place(progress)
    low, high = map(clock, progress["eta_range_s"])
    return f"{_place(progress)}; {clock(progress['eta_s'])} left ({low} to {high})"


def stack(frames: list[Data]) -> list[str]:
    """Innermost last, as in a traceback."""
    return [plain(f"  {one['file']}:{one['line']} in {one['function']}") for one in frames]


def _of_steps(train: Data) -> list[tuple[str, str]]:
    unit, step = plain(train["unit"]), train["step_s"]
    counts = [counted(train["steps"], "step")]
    counts += [
        counted(train[f"{n}s"], n) for n in ("update", "epoch") if train[f"{n}s"] is not None
    ]
    samples = train["samples"]
    counts.append(f"{unit} {NOT_MEASURED}" if samples is None else f"{samples:,} {unit}")
    if train["tokens"] is not None:
        counts.append(f"{train['tokens']:,} tokens")
    lines = [("work", ", ".join(counts))]
    if step["mean"] is None:
        return lines
    labels = {"mean": "mean", "p50": "median", "p95": "p95", "max": "max"}
    lines.append(("step", ", ".join(f"{labels[key]} {duration(step[key])}" for key in labels)))
    rates = [f"{three_digits(1 / step['mean'])} steps/s"] if step["mean"] else []
    if train["samples_per_s"] is not None:
        rates.insert(0, f"{three_digits(train['samples_per_s'])} {unit}/s")
    if train["tokens_per_s"] is not None:
        rates[-1] = f"{three_digits(train['tokens_per_s'])} tokens/s"
    warmup = "no warm-up"
    if train["warmup_steps"]:
        warmup = (
            f"warm-up apart: {counted(train['warmup_steps'], 'step')}, {time(train['warmup_s'])}"
        )
    lines.append(("rate", f"{', '.join(rates) or NOT_MEASURED}; {warmup}"))
    return lines


def _compiles(compiles: list[Data]) -> str:
    parts = []
    for one in compiles[:2]:
        again = f" {one['count']} times" if one["count"] > 1 else ""
        parts.append(f"{plain(one['name'])}{again} ({duration(one['time_s'])})")
    return ", ".join(parts + [f"{len(compiles) - 2} more"] * (len(compiles) > 2))


def _device(device: Data) -> str:
    parts = [plain(device["name"])]
    if device["peak_memory_bytes"] is not None:
        parts.append(f"peak memory {three_digits(device['peak_memory_bytes'] / 1e9)} GB")
    if device["utilisation"] is not None:
        parts.append(f"{percent(device['utilisation'])} busy")
    return ", ".join(parts + ["synchronised"] * device["exact"])


def metrics(means: Data) -> str:
    return ", ".join(
        f"{'val ' * (mode == 'validation')}{plain(name)} {'nan' if mean is None else f'{mean:.4g}'}"
        for mode, named in means.items()
        for name, mean in named.items()
    )


def loop_share(report: Data, row: Data) -> float | None:
    """None for a phase that lies outside the loop."""
    in_loop = row["loop_s"] or (not row["total_s"] and row["path"][-1] in report["loop_time_s"])
    return row["loop_s"] / report["loop_s"] if in_loop and report["loop_s"] else None
