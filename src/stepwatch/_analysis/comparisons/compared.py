"""What `compare`, `bench` and `tune` find. The fields are the keys of their JSON."""

from __future__ import annotations

from dataclasses import dataclass, field

from stepwatch._analysis.results import SCHEMA


@dataclass(frozen=True)
class PhaseChange:
    phase: str
    a_s: float
    b_s: float


@dataclass(frozen=True)
class Side:
    name: str
    runs: int
    unit_s: float
    warmup_s: float
    started_at: float | None  # of its first run
    command: str | None
    label: str  # the folder or name that was given
    commit: str | None
    peak_bytes: int | None


@dataclass(frozen=True)
class Difference:
    what: str
    a: str | None
    b: str | None


@dataclass(frozen=True, kw_only=True)
class Compared:
    schema: int = SCHEMA
    ratio: float | None = None
    interval: list[float] | None = None
    verdict: str = "inconclusive"
    unit: str | None = None
    phase: str | None = None
    part: str | None = None  # the layer or line of that phase that changed most
    memory_ratio: float | None = None
    phases: list[PhaseChange] = field(default_factory=list)
    paired: bool
    a: Side | None = None
    b: Side | None = None
    differences: list[Difference] = field(default_factory=list)
    notes: list[str]


@dataclass(frozen=True)
class TimedFeed:
    name: str
    batch_s: float
    samples_per_s: float | None
    ratio: float
    interval: list[float]
    batches: int
    first_batch_s: float | None
    restart_s: float | None
    verdict: str
    workers: int | None
    error: None = None


@dataclass(frozen=True, kw_only=True)
class FailedFeed:
    name: str
    batch_s: None = None
    samples_per_s: None = None
    ratio: None = None
    interval: None = None
    batches: None = None
    first_batch_s: None = None
    restart_s: None = None
    verdict: str = "failed"
    workers: int | None
    error: str


@dataclass(frozen=True)
class Ceiling:
    batch_s: float
    ratio: float
    interval: list[float]


@dataclass(frozen=True)
class Ranking:
    schema: int
    feeds: list[TimedFeed | FailedFeed]
    ceiling: Ceiling | None
    recommended: str | None
    notes: list[str]


@dataclass(frozen=True, kw_only=True)
class TriedChange:
    setting: str
    value: bool | int | str
    speedup: float | None = None  # over the changes kept before it, in the trials that chose it
    effect: str | None = None
    drift: float | None = None  # of the loss: the largest gap, as a share of its mean size
    unchecked: str | None = None  # what `effect` takes on trust
    where: str | None = None
    also_at: list[str] = field(default_factory=list)
    edit: str | None = None
    together_with: list[str] = field(default_factory=list)  # settings that share its figures
    reason: str | None = None  # why it was rejected
    needs: str | None = None  # the `--allow` under which it would have been a gain


@dataclass(frozen=True, kw_only=True)
class Tuned:
    schema: int = SCHEMA
    name: str
    path: str
    speedup: float = 1.0
    interval: list[float] | None = None
    loop_speedup: float = 1.0
    before_s: float | None = None
    after_s: float | None = None
    effect: str | None = None
    pairs: int = 0  # fresh ones, which confirmed the changes
    changes: list[TriedChange] = field(default_factory=list)
    rejected: list[TriedChange] = field(default_factory=list)
    untried: list[str] = field(default_factory=list)
    command: str | None = None
    steps: int | None = None
    trial_steps: int | None = None
    trials: int = 0
    spent_s: float = 0.0
    interrupted: bool = False
    changed_files: list[str] | None = None  # none under protection, and otherwise unknown
    is_whole_job: bool = False  # else the figures are for the start and the training steps
    notes: list[str] = field(default_factory=list)
