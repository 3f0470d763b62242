"""The live line, the line after each epoch, and the hang alert, as plain text."""

from __future__ import annotations

from stepwatch._analysis.data import Data
from stepwatch._findings import hang
from stepwatch._runfile import phases
from stepwatch._units import clock, duration, percent, three_digits
from stepwatch._views import wording
from stepwatch._views.wording import plain


def line(now: Data, width: int | None = None) -> str:
    """On a narrow terminal, the parts that matter least give way."""
    parts = sorted(enumerate(_parts(now)), key=lambda part: part[1][0])
    while True:
        text = "  ".join(text for _, (_, text) in sorted(parts) if text)
        if width is None or len(text) <= width or len(parts) == 1:
            return text[:width]
        parts.pop()


def _parts(now: Data) -> list[tuple[int, str]]:
    """Each with its rank in importance."""
    loop_s = sum(now["loop_time_s"].values())
    waited = now["loop_time_s"].get(phases.DATA)
    in_epoch = now["step_in_epoch"] is not None and now["steps_per_epoch"] != now["steps"]
    latest = dict(list(now["metrics"].items())[:3])
    return [
        (8, plain(now["name"])),
        (4, f"epoch {out_of(now['epoch'], now['epochs'])}" if now["epoch"] else ""),
        (7, f"[{out_of(now['step_in_epoch'], now['steps_per_epoch'])}]" if in_epoch else ""),
        (0, f"step {out_of(now['step'], now['steps'])}"),
        (5, wording.metrics({"train": latest})),
        (3 if now["eta_s"] is None else 6, rate(now)),
        (9, f"data {percent(waited / loop_s)}" if waited is not None and loop_s else ""),
        (3, clock(now["elapsed_s"])),
        (1, "" if now["eta_s"] is None else f"{clock(now['eta_s'])} left"),
        (10, eta_range(now)),
        (10 if _is_in_a_step(now) else 2, doing(now)),
    ]


def _is_in_a_step(now: Data) -> bool:
    in_step = (phases.DATA, phases.TRANSFER, phases.OTHER, *phases.MODEL_WORK)
    return now["phase"] in in_step and not now["hang"]


def doing(now: Data) -> str:
    if now["hang"]:
        return f"STUCK in {plain(now['phase'])} for {clock(now['hang']['seconds'])}"
    return f"in {plain(now['phase'])}" if now["status"] == "running" else str(now["status"])


def out_of(done: int, total: int | None) -> str:
    return f"{done:,}" if total is None else f"{done:,}/{total:,}"


def rate(now: Data) -> str:
    per_s = now["steps_per_s"]
    if not per_s:
        return ""
    return f"{three_digits(per_s)} steps/s" if per_s >= 0.995 else f"{duration(1 / per_s)}/step"


def eta_range(now: Data) -> str:
    return "({} to {})".format(*map(clock, now["eta_range_s"])) if now["eta_s"] else ""


def epoch_line(now: Data, epoch: Data) -> str:
    parts = [f"epoch {out_of(epoch['number'], now['epochs'])}", wording.metrics(epoch["metrics"])]
    if epoch["batch_s"] is not None:
        parts.append(f"{duration(epoch['batch_s'])}/batch")
    parts.append(f"{clock(epoch['elapsed_s'])} elapsed")
    if now["eta_s"] is not None:
        parts.append(f"{clock(now['eta_s'] + now['elapsed_s'] - epoch['elapsed_s'])} left")
    return "  ".join(filter(None, parts))


def alert(now: Data) -> list[str]:
    return [plain(f"stepwatch: {hang.message(now)}"), *wording.stack(now["hang"]["stack"])]
