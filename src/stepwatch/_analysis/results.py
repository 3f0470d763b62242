"""The parts of a report. Their fields are the keys of the JSON; None is "not measured"."""

from __future__ import annotations

from dataclasses import dataclass, field

SCHEMA = 1
NOT_IN_JSON = {"in_json": False}  # a field's metadata

Means = dict[str, dict[str, float]]  # by "train" or "validation", then by name


@dataclass(frozen=True)
class StepTimes:
    mean: float | None = None
    p50: float | None = None
    p95: float | None = None
    max: float | None = None


@dataclass(frozen=True)
class Work:
    steps: int | None = None
    updates: int | None = None
    samples: int | None = None
    unit: str | None = None
    epochs: int | None = None
    warmup_steps: int | None = None
    warmup_s: float | None = None
    samples_per_s: float | None = None
    batch_s: float | None = None
    step_s: StepTimes = field(default_factory=StepTimes)
    tokens: int | None = None
    tokens_per_s: float | None = None
    padding: float | None = None  # the share of `tokens`
    real_tokens_per_s: float | None = None
    environment_steps: int | None = None
    environment_steps_per_s: float | None = None
    generated_tokens: int | None = None
    generated_tokens_per_s: float | None = None  # over the whole loop
    ended_share: float | None = None  # of the decoding, that went to sequences which had ended


@dataclass(frozen=True)
class PhaseRow:
    path: list[str]
    total_s: float
    own_s: float
    loop_s: float


@dataclass(frozen=True)
class EpochRow:
    number: int
    wall_s: float
    steps: int
    samples: int | None
    batch_s: float | None
    time_s: dict[str, float]
    metrics: Means


@dataclass(frozen=True)
class LayerRow:
    """Its times include those of its parts, which follow it."""

    name: str
    type: str
    forward_s: float
    backward_s: float
    model: str
    depth: int  # 0 for a whole model
    count: int  # of repeated blocks that are summed

    @property
    def time_s(self) -> float:
        return self.forward_s + self.backward_s


@dataclass(frozen=True)
class Flops:
    per_step: float | None = None
    per_s: float | None = None
    peak_per_s: float | None = None
    peak_from: str | None = None
    utilisation: float | None = None
    precision: str | None = None  # of most of them
    why_unknown: str | None = None


@dataclass(frozen=True)
class StartupRow:
    stage: str  # "imports", "data", "model" or "other"
    where: str | None
    time_s: float


@dataclass(frozen=True)
class Compiled:
    name: str
    count: int
    time_s: float


@dataclass(frozen=True)
class IdleLine:
    phase: str
    where: str
    function: str
    time_s: float


@dataclass(frozen=True)
class IdleTime:
    """Within the loop, and by what the host was doing."""

    total_s: float
    at_most_s: float  # if it also stood still whenever the host was launching the model's work
    time_s: dict[str, float]
    lines: list[IdleLine]


@dataclass(frozen=True)
class DeviceUse:
    name: str
    exact: bool
    peak_memory_bytes: int | None
    utilisation: float | None
    indices: list[int] | None
    memory_bytes: int | None
    idle: IdleTime | None
    unfollowed_s: float | None


@dataclass(frozen=True)
class SystemUse:
    cores: float | None
    cores_used: float | None
    workers_cores_used: float | None
    peak_memory_bytes: int | None
    disk_read_bytes_per_s: float | None
    gc_s: float | None


@dataclass(frozen=True)
class MemoryUse:
    peak_bytes: int
    limit_bytes: int | None
    by_phase: dict[str, int]  # the peak of each; "loop" stands for all the phases of a step
    full_in_s: float | None  # if it keeps growing as it has


@dataclass(frozen=True)
class HostMemory(MemoryUse):
    workers_bytes: int | None  # what child processes hold alone, at most
    limited_by: str | None


@dataclass(frozen=True)
class DeviceMemory(MemoryUse):
    reserved_bytes: int | None


@dataclass(frozen=True)
class Memory:
    host: HostMemory | None = None
    device: DeviceMemory | None = None


@dataclass(frozen=True)
class SlowSample:
    index: int
    path: str | None
    time_s: float  # each time that it is loaded


@dataclass(frozen=True)
class Git:
    commit: str | None
    dirty: bool | None


@dataclass(frozen=True)
class LineRow:
    source: str  # "loop", "workers", "slow steps", or "script" where there is no loop
    phase: str | None
    where: str
    file: str
    function: str
    time_s: float
    samples: int
    library: str | None  # the library's function that has the time


@dataclass(frozen=True)
class RankRow:
    rank: int
    host: str | None
    time_s: dict[str, float]
    train: Work
    waited_s: float | None


@dataclass(frozen=True)
class AttemptRow:
    status: str | None
    started_at: float | None
    ranks: int
    steps: int
    wall_s: float | None
    down_s: float | None
    unsaved_s: float | None


@dataclass(frozen=True)
class ChangeRow:
    """One `--with`. It has no `edit` if the job had nothing that it could change."""

    setting: str
    value: bool | int | str
    where: str | None
    also_at: list[str]
    edit: str | None


@dataclass(frozen=True)
class JobError:
    type: str
    message: str | None
    where: str | None


@dataclass(frozen=True)
class StackFrame:
    file: str
    line: int
    function: str


@dataclass(frozen=True)
class Hang:
    seconds: float
    usual_s: float | None  # None for a first time, or a process that has stopped writing
    stack: list[StackFrame]
    first_time: bool = False  # the phase has never been got through
    idle_s: float | None = None  # for how long the job has used no CPU, if that is the evidence


@dataclass(frozen=True)
class Culprit:
    """The rank that the others wait for."""

    rank: int
    host: str | None
    state: str
    error: str | None
    step: int
    phase: str | None
    where: str | None
    waiting: list[int]


@dataclass(frozen=True)
class Progress:
    at: float | None = None
    eta_s: float | None = None
    eta_range_s: list[float] | None = None
    step: int | None = None
    steps: int | None = None
    epoch: int | None = None
    epochs: int | None = None
    step_in_epoch: int | None = None
    steps_per_epoch: int | None = None
    phase: str | None = None
    where: str | None = None
    hang: Hang | None = None
    culprit: Culprit | None = None
    at_the_latest: bool = False  # the script may stop early
    eta_scope: str | None = None  # "job", or "epoch" if the job may hold more than this one
    deadline_s: float | None = None  # until the queue's time limit
    memory_full_in_s: float | None = None
