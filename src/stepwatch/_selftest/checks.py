"""What stepwatch must say of each planted job."""

from __future__ import annotations

import contextlib
import os
import platform
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from stepwatch._api.record import record
from stepwatch._devices import peaks
from stepwatch._devices.torch_device import plug_in_kind
from stepwatch._findings.job_report import JobReport
from stepwatch._recorder import hot
from stepwatch._runfile import phases
from stepwatch._runfile.format import RELEASE
from stepwatch._selftest.planted import BATCH, LOSS, PlantedJob, Workbench

T = TypeVar("T")

_POINTS = 3  # by which a share of the loop may be off
_TRIES, _RETRY_UNTIL_S = 3, 30  # a busy host blurs one run, but a fault shows in each
_MOST_COST_US = 5000  # many times the usual: this only catches a cost that is out of hand
_PLANTED_BYTES = 64 << 20
_COST_ROUNDS, _COST_STEPS = 7, 100


@dataclass(frozen=True)
class Check:
    name: str
    expected: float | str | None
    got: float | str | None
    passed: bool


@dataclass(frozen=True)
class Outcome:
    device: str
    device_name: str
    versions: str
    passed: bool
    checks: list[Check]


def place_named(name: str | None) -> Any:
    """Returns the `torch.device`, by default the first accelerator. Raises ValueError."""
    if name is None:
        modules = {
            kind: getattr(torch, kind, None) for kind in (plug_in_kind(torch), "cuda", "xpu")
        }
        modules["mps"] = torch.backends.mps
        name = next((kind for kind, one in modules.items() if one and one.is_available()), "cpu")
    try:
        (probe := torch.zeros(1, device=name)).item()
    except Exception as error:  # each back end raises a type of its own
        reason = str(error).partition("\n")[0]
        raise ValueError(f"can't use the device {name}: {reason}") from None
    return probe.device


def outcome_on(place: Any) -> Outcome:
    bench, checks = Workbench(place), list[Check]()
    jobs = [_plain_loop, _slow_loader, _recomputing, *[_hidden_loader] * bool(bench.device)]
    jobs += *[_device_memory] * bool(bench.device), _cost, _peaks
    deadline = time.monotonic() + _RETRY_UNTIL_S
    for job in jobs:
        for _ in range(_TRIES):
            found = _checks_of(job, bench)
            if all(one.passed for one in found) or time.monotonic() > deadline:
                break
        checks += found
    versions = f"stepwatch {RELEASE} ({'C' if hot.IN_C else 'pure Python'}), torch "
    versions += f"{torch.__version__}, Python {platform.python_version()}, {platform.system()}"
    name = bench.device.name() if bench.device else platform.machine()
    return Outcome(str(place), name, versions, all(one.passed for one in checks), checks)


def _checks_of(job: Callable[[Workbench], Iterator[Check]], bench: Workbench) -> list[Check]:
    try:
        return list(job(bench))
    except Exception as error:
        name = job.__name__.strip("_").replace("_", " ")
        return [Check(name, "no error", f"{type(error).__name__}: {error}", False)]


def _recorded(work: Callable[[], T]) -> tuple[JobReport, T]:
    with tempfile.TemporaryDirectory() as folder:
        with record("selftest", out=os.path.join(folder, "run"), attach=True, quiet=True) as run:
            result = work()
        return run.report()._data, result


def _with_reference(job: PlantedJob) -> tuple[JobReport, dict[str, float]]:
    """Returns a job's report and its true shares. On a CPU, one run gives both."""
    if job.bench.device is None:
        return _recorded(job.synchronised_shares)
    return _recorded(job.train)[0], job.synchronised_shares()


def _equal(name: str, expected: float | str, got: float | str | None) -> Check:
    return Check(name, expected, got, got == expected)


def _share(name: str, expected: float, seconds: float | None, report: JobReport) -> Check:
    got = None if seconds is None or not report.loop_s else 100 * seconds / report.loop_s
    passed = got is not None and abs(got - 100 * expected) <= _POINTS
    return Check(f"{name}, % of the loop", round(100 * expected, 1), got and round(got, 1), passed)


def _counts(name: str, job: PlantedJob, report: JobReport) -> Iterator[Check]:
    yield _equal(f"{name}: steps", job.steps, report.train.steps)
    yield _equal(f"{name}: updates", job.steps, report.train.updates)
    yield _equal(f"{name}: samples", job.steps * BATCH, report.train.samples)


def _plain_loop(bench: Workbench) -> Iterator[Check]:
    _recorded(PlantedJob(bench, steps=3).train)  # loads the kernels, and all that is imported late
    report, shares = _with_reference(job := PlantedJob(bench))
    yield from _counts("plain loop", job, report)
    for phase in (phases.FORWARD, phases.BACKWARD, phases.OPTIMIZER):
        yield _share(f"plain loop: {phase}", shares[phase], report.loop_time_s.get(phase), report)
    yield _equal("plain loop: logged loss", LOSS, report.metrics.get("train", {}).get("loss"))
    yield _equal("plain loop: warnings", "none", "; ".join(report.notes) or "none")


def _slow_loader(bench: Workbench) -> Iterator[Check]:
    report, shares = _with_reference(PlantedJob(bench, 20, 2 * bench.step_s, reads_its_loss=True))
    waited = shares[phases.DATA]
    yield _share("slow loader: data", waited, report.loop_time_s.get(phases.DATA), report)
    kinds = [one.kind for one in report.findings if one.kind != "busy-machine"]
    yield _equal("slow loader: verdict", "input-bound", next(iter(kinds), None))
    if bench.device:
        idle = report.device and report.device.idle
        yield _share("slow loader: device idle", waited, idle.total_s if idle else None, report)


def _recomputing(bench: Workbench) -> Iterator[Check]:
    report, shares = _with_reference(job := PlantedJob(bench, 20, recomputes=True))
    yield from _counts("checkpointing", job, report)
    backward_s = report.loop_time_s.get(phases.BACKWARD)
    yield _share("checkpointing: backward", shares[phases.BACKWARD], backward_s, report)


def _hidden_loader(bench: Workbench) -> Iterator[Check]:
    """Checks that only the first batch is waited for. So few steps fit in any device's queue."""
    job = PlantedJob(bench, steps=12, load_s=bench.step_s / 4)
    report, host_s = _recorded(job.train)
    first = job.load_s / (report.loop_s or 1.0)
    yield _share("hidden loader: data", first, report.loop_time_s.get(phases.DATA), report)
    runs_ahead = host_s < 0.9 * (report.loop_s or 0.0)
    yield _equal("hidden loader: the host", "runs ahead", "runs ahead" if runs_ahead else "waits")


def _device_memory(bench: Workbench) -> Iterator[Check]:
    """Checks that a brief allocation shows in the peak, and that the job's own peak stays."""
    assert bench.device
    planted = bench.device.peak_memory() + _PLANTED_BYTES

    def train() -> int:
        assert bench.device
        PlantedJob(bench, steps=3).train()
        block = torch.empty(planted, dtype=torch.uint8, device=bench.place)
        PlantedJob(bench, steps=3).train()
        time.sleep(0.6 * (bench.place.type == "mps"))  # it keeps no peak, so it must be sampled
        del block
        return bench.device.peak_memory()

    report, own_peak = _recorded(train)
    peak = report.memory.device.peak_bytes if report.memory and report.memory.device else 0
    yield Check("device memory: peak, MB", f"> {planted // 10**6}", peak // 10**6, peak >= planted)
    yield _equal(
        "device memory: the job's own peak, MB",
        own_peak // 10**6,
        bench.device.peak_memory() // 10**6,
    )


def _cost(bench: Workbench) -> Iterator[Check]:
    model = torch.nn.Linear(8, 8, device=bench.place)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.0)
    inputs = torch.ones(BATCH, 8, device=bench.place)

    def train() -> None:
        for _ in range(_COST_STEPS):
            optimizer.zero_grad()
            model(inputs).sum().backward()
            optimizer.step()

    def step_s() -> float:
        return min(bench.seconds(train) for _ in range(2)) / _COST_STEPS

    added_us = 1e6 * statistics.median(_recorded(step_s)[1] - step_s() for _ in range(_COST_ROUNDS))
    yield Check(
        "cost of a step, us", f"< {_MOST_COST_US}", round(added_us), added_us < _MOST_COST_US
    )


def _peaks(bench: Workbench) -> Iterator[Check]:
    """Measures and stores the peak rates, against which later runs set their FLOPs."""
    rates = bench.flop_rates()
    name = bench.device.name() if bench.device else peaks.name_of_cpu(torch.get_num_threads())
    with contextlib.suppress(OSError):  # a home that can't be written costs only that
        peaks.remember(name, rates)
    for precision, rate in rates.items():
        yield Check(f"peak in {precision}, GFLOP/s", "> 0", round(rate / 1e9, 1), rate > 0)
