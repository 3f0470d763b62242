"""What `explain` found. Its fields are the keys of the JSON, and times are for one step."""

from __future__ import annotations

from dataclasses import dataclass, field

from stepwatch._analysis.results import SCHEMA
from stepwatch._analysis.trace.kernels import DeviceTime
from stepwatch._analysis.trace.profile import KernelRow
from stepwatch._analysis.trace.profile_rows import LineTime, OperatorTime
from stepwatch._analysis.trace.step_memory import StepMemory
from stepwatch._findings.finding import Finding


@dataclass(frozen=True)
class Peaks:
    flops_per_s: dict[str, float]
    bytes_per_s: float | None
    call_s: float | None
    utilisation: float | None  # the step's


@dataclass(frozen=True)
class TracedRank:
    rank: int | None
    path: str
    step_s: float
    device: DeviceTime | None  # over all the steps that were looked at


@dataclass(frozen=True, kw_only=True)
class Explained:
    schema: int = SCHEMA
    name: str
    path: str
    device: str | None = None
    steps: int = 0
    step_s: float | None = None
    profiled_step_s: float | None = None  # with the profiler's own cost
    peaks: Peaks | None = None
    lines: list[LineTime] = field(default_factory=list)
    operators: list[OperatorTime] = field(default_factory=list)
    kernels: list[KernelRow] = field(default_factory=list)
    ranks: list[TracedRank] = field(default_factory=list)
    memory: StepMemory | None = None
    findings: list[Finding]
    notes: list[str] = field(default_factory=list)
