"""Every kind of note in a run file. The names of kinds and fields are the format.

A later note amends the earlier ones of its kind, except that each `Warning` and each `Loader`
stands alone. A place is a file's name and a line, as in "train.py:12".
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import MappingProxyType

from stepwatch._hints import TYPE_CHECKING, Any
from stepwatch._runfile.note_types import Entries, Fields

if TYPE_CHECKING:
    from typing_extensions import Self

Lines = Sequence[tuple[str, int, int]]  # each a file, and a first and a last line
StackFrame = tuple[str, int, str, bool]  # file, line, function, and whether it is the user's own
# The frames of the user's code and of the training loop, innermost first; the library function
# that the first of them called; the innermost one; the innermost transform; whether that
# first frame is importing; and whether stepwatch's own code was running.
Stack = tuple[tuple[StackFrame, ...], str | None, StackFrame | None, str | None, bool, bool]

_EMPTY: Mapping[str, Any] = MappingProxyType({})


# The process


class Process(Fields):
    KIND = "process"
    command: Sequence[str] | None = None
    commit: str | None = None
    is_dirty: bool | None = None  # tracked files differ from the commit
    deadline: float | None = None  # the Unix time at which a queue ends the job
    queued_start: float | None = None  # the one at which it started the job
    cpu: str | None = None
    cores: float | None = None
    rank: int | None = None  # with `ranks`, it corrects the metadata
    ranks: int | None = None
    worker: int | None = None  # its number, if it is a loader's worker
    left: bool = False  # it has left its group of ranks in good order
    lost_a_peer: bool = False  # a collective failed because another rank was gone
    replaced: bool = False  # it went on as another program, through `exec`


class Frameworks(Entries[str | None]):
    """The version of each."""

    KIND = "frameworks"


class Device(Fields):
    KIND = "device"
    name: str | None = None
    memory: int | None = None  # bytes
    indices: list[int] | None = None
    exact: bool = False  # it is waited for at each phase's edge


class Trackers(Entries[Mapping[str, str]]):
    """By tracker, the `id` of the run that the job opened, and W&B's project, entity and mode."""

    KIND = "trackers"


class Warning(Fields):
    KIND = "warning"
    message: str = ""


class Idle(Fields):
    KIND = "idle"
    since: int | None = None  # when a silent job stopped using the CPU


class Stopped(Fields):
    KIND = "stopped"
    max_steps: int | None = None  # the limit that ended the script


class End(Fields):
    KIND = "end"
    status: str | None = None
    error: str | None = None  # the class of the exception that ended the process
    message: str | None = None
    where: str | None = None
    exit_status: int | None = None  # the job's, in a launcher's file; a signal's is negative
    hides_its_status: bool = False  # a SystemExit ended it, and nothing saw its code
    oom_kills: int | None = None  # the processes that the kernel killed for memory meanwhile


class MemoryLimit(Fields):
    KIND = "memory_limit"
    host: int | None = None  # bytes, as this rank's share
    set_by: str | None = None
    shared: int | None = None  # of /dev/shm


class Holder(Fields):
    """A variable of the script that has been growing."""

    where: str | None = None  # the line that adds to it
    holds: str = "objects"  # or "graphs", "tensors", "arrays" or "bytes"
    items: int = 0
    bytes: int = 0  # if all are like the latest; without what a graph keeps alive


class Holders(Entries[Holder]):
    """By the variable's name."""

    KIND, ENTRY = "holders", Holder


class Generation(Fields):
    """The totals of a language model's `generate` so far."""

    KIND = "generation"
    positions: int = 0  # decoded, in all rows of all batches
    checked: int = 0  # those of which it is known whether their sequence had ended
    ended: int = 0


class SlowSamples(Fields):
    """Of the data set on which this process has spent most."""

    KIND = "slow_samples"
    data_set: str = ""
    length: int | None = None
    samples: int = 0  # that were timed, and their seconds
    seconds: float = 0.0
    slowest: Sequence[tuple[int, int, float, str | None]] = ()  # index, times, seconds and path


# What the user asked for, and the job's length


class Given(Fields):
    """The options of `run` or `record`."""

    KIND = "given"
    name: str | None = None
    epochs: int | None = None
    steps: int | None = None
    max_steps: int | None = None
    warmup: int | None = None
    hang_after: float | None = None
    data_parallel: int | None = None

    @property
    def changes(self) -> Mapping[str, Any]:
        """The value of each `--with`. The field's own name is a keyword."""
        return dict(vars(self).get("with", ()))


class Change(Fields):
    edit: str | None = None  # what would do the same by hand, at the first place
    places: Sequence[str] = ()


class Changes(Entries[Change]):
    """Where each `--with` took effect."""

    KIND, ENTRY = "changed", Change


class Plan(Fields):
    """The job's length, as a trainer or the marks declare it."""

    KIND = "plan"
    epochs: int | None = None
    steps: int | None = None
    steps_per_epoch: int | None = None
    first_epoch: int = 0
    first_step: int = 0
    one_pass: bool = False  # nothing says that the loader is walked more than once
    unit: str = "samples"


class Bounds(Fields):
    """The job's length by the script's own loops, counted in the recorder's loop steps."""

    KIND = "bounds"
    at: int = 0
    done: int = 0
    total: int | None = None
    exact: bool = True
    at_most: bool = False
    epoch: int | None = None
    epochs: int | None = None
    is_last_stage: bool = True  # no further training follows, as far as can be seen
    why: str | None = None


# What records refer to by number


class Tree(Fields):
    """The tree of phases."""

    KIND = "tree"
    names: Mapping[str, tuple[str, str]] = _EMPTY  # a name's text, and who used it
    nodes: Sequence[tuple[int, int]] = ()  # a node's parent, and its name


class SampledLines(Entries[tuple[str, int, str]]):
    """Of each sampled stack, the file, line and function of the user's innermost frame."""

    KIND = "sites"


class SampledStacks(Entries[Stack]):
    KIND = "site_stacks"


class DeviceWaits(Entries[bool]):
    """The sampled stacks whose line makes a call that can wait for a device."""

    KIND = "waiting_sites"


class FeedbackCall(Fields):
    """A call, other than tensor arithmetic, that a model's output passes on its way back in."""

    lines: Lines = ()
    is_named_step: bool = False
    takes_state: bool = False  # it is also given the state that it replaces, as a solver's is
    other_results: int = 0  # those that don't come back as the input


class CallSite(Fields):
    """A place from which a model is called. See `_source/dataflow.py` for what the source shows."""

    where: str | None = None
    batch_axis: int | None = 0
    is_one_sample: bool = False
    has_tokens: bool = False
    is_loss: bool = False
    generates: bool = False  # it is a language model's `generate`
    with_grad: bool = False
    in_train_mode: bool = True
    feedback_lines: Lines = ()
    feedback_calls: Sequence[FeedbackCall] = ()
    environment_lines: Lines = ()  # format 1 has these instead of `feedback_calls`
    is_recurrent: bool = False
    is_optional: bool = False
    is_learnt_from: bool = False

    @classmethod
    def read(cls, content: Mapping[str, Any]) -> Self:
        site = super().read(content)
        site.feedback_calls = [*map(FeedbackCall.read, content.get("feedback_calls", ()))]
        return site


class CallSites(Entries[CallSite]):
    KIND, ENTRY = "calls", CallSite


class Layers(Entries[tuple[str, str, str, int]]):
    """Each layer's model, its name in that, its class, and the number of its own parameters."""

    KIND = "layers"


# The script's source


class Fingerprints(Entries[int | None]):
    """The checksum of each sampled file, or None if it may have been edited since it was loaded."""

    KIND = "sources"


class LoopSource(Fields):
    """What the lines of the training loop do."""

    KIND = "loop_source"
    read: Lines  # type: ignore[assignment]
    model: Lines = ()
    batch: Lines = ()
    targets: Lines = ()  # the part of the batch that only the loss uses
    loss: Lines = ()
    update: Lines = ()
    evaluation: Lines = ()
    skips: Lines = ()  # they may drop a batch before the model is called
    updates_after_each_backward: bool = False

    def __init__(self, **given: Any) -> None:
        # A default in the class would hide the method `read`.
        super().__init__(**{"read": (), **given})


class StartupLines(Entries[Lines]):
    """The lines of a slow startup that built the "data", and those that built the "model"."""

    KIND = "startup"


class CurrentStacks(Entries[Sequence[StackFrame]]):
    """By thread, the user's line that it is on, or its whole stack if it stands still."""

    KIND = "stack"


# Settings, and a closer look at some steps


class Loader(Fields):
    """A loader's settings, as far as it has them."""

    KIND = "loader"
    number: int = 0
    type: str | None = None
    batch_size: int | None = None
    num_workers: int | None = None
    prefetch_factor: int | None = None
    persistent_workers: bool | None = None
    pin_memory: bool | None = None
    length: int | None = None
    declared: bool = False  # a trainer or a mark says that it feeds the training
    forks: bool = True  # its workers start as copies of the process


class OptimizerSettings(Fields):
    type: str
    tensors: int
    elements: int
    loops: bool  # over its tensors, in Python
    options: Sequence[str] = ()  # of "fused" and "foreach", those that it has


class Settings(Fields):
    KIND = "settings"
    flags: Mapping[str, str | None] = _EMPTY  # the debugging flags that are on, with their places
    lines: Mapping[str, str | None] = _EMPTY  # the place at which each setting is made
    threads: int | None = None
    cores: float | None = None
    is_compiled: bool = False
    has_optimizer: bool = False
    autocast: str | None = None  # its type, if a model was called under it
    recomputes: bool = False  # activation checkpointing has run
    compile_cache: str | None = None  # "off", "cold" or "warm"
    unused_device: str | None = None  # the machine's accelerator, if the model is on the CPU
    measured_peaks: Mapping[str, float] = _EMPTY
    optimizers: Sequence[OptimizerSettings] = ()

    @classmethod
    def read(cls, content: Mapping[str, Any]) -> Self:
        settings = super().read(content)
        settings.optimizers = [*map(OptimizerSettings.read, content.get("optimizers", ()))]
        return settings


class OperatorCount(Fields):
    flops: Mapping[str, float] = _EMPTY  # by precision
    unknown: str | None = None  # why some are missing
    products_ns: int = 0  # the host's time in forward's products
    calls_ns: int = 0  # that in all of forward's functions
    large_ns: int = 0  # that in those with a large result
    denormal_ns: int = 0
    syncs: Mapping[str, Sequence[int]] = _EMPTY  # by place: how often, and the idle nanoseconds


class InspectedRound(Fields):
    """A step, or one of each optimizer's, with either its layers' times or its operators' count.

    Layers go by their numbers, and "0" is none.
    """

    start: int
    end: int
    passes: int  # backward
    sites: Sequence[str] = ()  # their places
    nodes: int = 0  # of autograd's graph: one for each operator in forward
    earlier_nodes: int = 0  # those that earlier steps had made
    stack_ns: int = 0  # what anomaly detection spends on each node, at least
    overhead_ns: Mapping[str, int] = _EMPTY
    forward: Mapping[str, int] = _EMPTY
    backward: Mapping[str, int] = _EMPTY
    unused_layers: Sequence[int] = ()  # they get gradients, and no optimizer has them
    dense_tables: Mapping[str, Sequence[int]] = _EMPTY  # rows, width and lookups
    count: OperatorCount | None = None

    @classmethod
    def read(cls, content: Mapping[str, Any]) -> Self:
        inspected = super().read(content)
        inspected.count = OperatorCount.read(count) if (count := content.get("count")) else None
        return inspected


class InspectedRounds(Entries[InspectedRound]):
    """By their start."""

    KIND, ENTRY = "rounds", InspectedRound


class CompiledFlops(Fields):
    """XLA's count."""

    KIND = "compiled_flops"
    total: float = 0.0  # of all calls of the script's own steps so far
    per_call: float = 0.0  # of a trainer's step
    unknown: str | None = None  # why the count is incomplete
    device: str | None = None


class Retrace(Fields):
    """The commonest reason for which a function was compiled again."""

    change: str  # "shape", "value" or "anew"
    argument: str | None = None
    where: str | None = None


class Retraces(Entries[Retrace]):
    """By function."""

    KIND, ENTRY = "retraces", Retrace
