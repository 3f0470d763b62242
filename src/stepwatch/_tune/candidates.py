"""Which changes a trial's findings and facts make worth trying, and in what order."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from stepwatch._analysis.comparisons.whole_job import Length
from stepwatch._analysis.whatif.prediction import Change
from stepwatch._changes.registry import NUMERICS, SAME, SETTINGS
from stepwatch._changes.torch import FUSABLE
from stepwatch._findings import findings_of
from stepwatch._recorder import faults
from stepwatch._runfile import phases
from stepwatch._runfile.notes import Settings
from stepwatch._tune.trials import Changes, Trial

_FLAGS = (
    *("detect_anomaly", "cuda_launch_blocking"),
    *("run_eagerly", "jax_disable_jit", "jax_debug_nans"),
)
_LEAST_GAIN = 0.03  # of the loop: less is lost in the noise of a trial
_NOTABLE = 0.1  # of the loop
_MAIN = 0.4
_BRIEF_STEP_S = 0.02  # up to which dispatching, or waking threads, is much of a step
_MOST_WORKERS, _WORKERS_A_CORE = 32, 4
_MOST_WORKER_TRIALS = 3
_STEPS_PER_EXECUTION = 32


@dataclass(frozen=True)
class Candidate:
    changes: Changes
    gain: float  # the share of the loop that it may save


@dataclass(frozen=True)
class Baseline:
    trial: Trial  # with the changes kept so far
    length: Length
    tried: list[Changes]
    allow: str
    repeats_data: bool = False  # with several workers
    has_kept: bool = False

    def fact(self, name: str) -> object:
        return self.trial.evidence.facts.get(name)

    @cached_property
    def settings(self) -> Settings:
        return self.trial.job.training.process.file.note(Settings)

    def share(self, *names: str) -> float:
        """Returns some phases' share of the loop, within validation too."""
        times = self.trial.job.loop_own_times
        spent = sum(seconds for path, seconds in times.items() if path[-1:] and path[-1] in names)
        return spent / (self.trial.job.loop_s or math.inf)

    @cached_property
    def found(self) -> dict[str, float]:
        """The share of the loop that each finding costs, by its kind or its setting."""
        job = self.trial.job
        return {
            getattr(one, "setting", None) or one.kind: (one.cost_s or 0.0) / (job.loop_s or 1.0)
            for one in findings_of(job, faults.report)
        }

    def gain_of(self, change: Change) -> float:
        job = self.trial.job
        return 1 - job.replay.best_guess(change) / (job.loop_s or math.inf)

    def gain_if(self, phase: str, factor: float) -> float:
        return self.gain_of(Change(faster={phase: factor}))

    @property
    def cores(self) -> int:
        return max(1, int(self.settings.cores or self.trial.job.replay.cores))

    @property
    def has_brief_steps(self) -> bool:
        return (self.trial.job.work.step_s.p50 or math.inf) < _BRIEF_STEP_S

    @property
    def spans_epochs(self) -> bool:
        return int(self.trial.job.training.table.steps.opens_pass.sum()) > 1


def candidates_of(now: Baseline) -> list[Candidate]:
    """Returns the changes that are worth a trial and have had none, the most promising first."""
    rules = (
        *(_flags, _threads, _workers, _workers_with_room, _loader),
        *(_collector, _optimizer, _keras, _jax, _of_the_model, _numerics),
    )
    found = [one for rule in rules for one in rule(now) if one.changes not in now.tried]
    if now.allow != NUMERICS:
        # What may not be kept is tried last, to say what it would give, if nothing else helps.
        barred = [*_of_the_model(now), *_numerics(now)]
        barred = [one for one in barred if SETTINGS[next(iter(one.changes))].effect == NUMERICS]
        allowed = [one for one in found if one not in barred]
        found = allowed if allowed or now.has_kept else found
    return sorted(found, key=_gain, reverse=True)


def _flags(now: Baseline) -> Iterator[Candidate]:
    """Turns debugging flags off. They go first, since they distort every other figure."""
    for flag in _FLAGS:
        if flag in now.settings.flags or now.fact(flag):
            yield Candidate({flag: False}, 1.0)


def _threads(now: Baseline) -> Iterator[Candidate]:
    if not (threads := now.settings.threads):
        return
    workers = now.trial.job.training.process.loader.num_workers or 0
    free, gain = max(1, now.cores - workers), now.found.get("threads", 0.0)
    if threads > now.cores:
        yield Candidate({"threads": now.cores}, max(gain, 0.9))
    elif now.fact("device") != "cpu":
        return
    elif threads > free:
        yield Candidate({"threads": free}, max(gain, _NOTABLE))
    elif threads < free and now.share(*phases.MODEL_WORK) >= _MAIN:
        if not any("threads" in one for one in now.tried):  # or it would undo a kept change
            yield Candidate({"threads": free}, max(gain, now.gain_if(phases.COMPUTE, 1.5)))
    elif threads > 1 and now.has_brief_steps and not any("threads" in one for one in now.tried):
        yield Candidate({"threads": 1}, _LEAST_GAIN)


def _workers(now: Baseline) -> Iterator[Candidate]:
    """Proposes the fewest workers that come close to the best, by the replay."""
    loader, waiting = now.trial.job.training.process.loader, now.share(phases.DATA)
    earlier = [one for one in now.tried if "num_workers" in one]
    if loader.num_workers is None or waiting < _LEAST_GAIN or len(earlier) >= _MOST_WORKER_TRIALS:
        return
    most = 1 if now.repeats_data else min(_MOST_WORKERS, _WORKERS_A_CORE * now.cores)
    counts = {0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, now.cores - 1, now.cores}
    counts = {n for n in counts if n <= most} - {loader.num_workers}
    gains = _gains_by_workers(now, sorted(counts), {})
    if now.spans_epochs and not loader.persistent_workers and now.allow != SAME:
        # Where starting them would eat much of their gain, they are tried as persistent at once.
        lasting = _gains_by_workers(now, sorted(counts - {0}), {"persistent_workers": True})
        if (
            earlier
            or max(map(_gain, lasting), default=0) > max(map(_gain, gains), default=0) + 0.05
        ):
            gains += lasting
    best = max(map(_gain, gains), default=0.0)
    if best >= _LEAST_GAIN * (1 + len(earlier)):
        close = (one for one in gains if 1 - one.gain <= (1 - best) * (1 + _LEAST_GAIN))
        yield min(close, key=lambda one: one.changes["num_workers"])
    elif gains and waiting >= 2 * _NOTABLE and not earlier:
        # The replay leaves out validation's loader, and may be wrong: a large wait gets a trial.
        yield Candidate(max(gains, key=_gain).changes, _LEAST_GAIN)


def _workers_with_room(now: Baseline) -> Iterator[Candidate]:
    """Workers that didn't help may have lacked a core: a model's idle threads spin on theirs."""
    threads, loader = now.settings.threads, now.trial.job.training.process.loader
    if not threads or now.fact("device") != "cpu" or loader.num_workers or now.repeats_data:
        return
    # Not persistent ones: their other draws would hide what fewer threads do to the losses.
    for changes in (one for one in now.tried if one.keys() == {"num_workers"}):
        if (free := max(1, now.cores - int(changes["num_workers"]))) < threads:
            yield Candidate(changes | {"threads": free}, now.share(phases.DATA))


def _gain(candidate: Candidate) -> float:
    return candidate.gain


def _gains_by_workers(now: Baseline, counts: list[int], also: Changes) -> list[Candidate]:
    each: list[Changes] = [{"num_workers": count, **also} for count in counts]
    return [
        Candidate(changes, now.gain_of(Change(count, persistent=bool(also))))
        for count, changes in zip(counts, each, strict=True)
        if changes not in now.tried
    ]


def _loader(now: Baseline) -> Iterator[Candidate]:
    loader, waiting = now.trial.job.training.process.loader, now.share(phases.DATA)
    if loader.num_workers and waiting >= _LEAST_GAIN:
        # Its effect and its gain show only from the second epoch on.
        if now.spans_epochs and not loader.persistent_workers:
            gain = max(now.gain_of(Change(persistent=True)), now.found.get("periodic-stall", 0.0))
            yield Candidate({"persistent_workers": True}, max(gain, _LEAST_GAIN))
        waits = now.trial.job.training.table.steps
        later = waits.wait_ns[~waits.opens_pass]
        is_bursty = len(later) and later.std() > 2 * later.mean()
        if waiting >= _NOTABLE and is_bursty and (loader.prefetch_factor or 2) < 8:
            yield Candidate({"prefetch_factor": 8}, _LEAST_GAIN)
    copying = max(now.share(phases.TRANSFER), now.found.get("pin_memory", 0.0))
    is_on_a_device = now.fact("device") not in (None, "cpu")
    if is_on_a_device and loader.pin_memory is False and copying >= _LEAST_GAIN:
        yield Candidate({"pin_memory": True}, copying / 2)


def _collector(now: Baseline) -> Iterator[Candidate]:
    job = now.trial.job
    if (share := int(job.training.table.gc_pauses.ns.sum()) / 1e9 / (job.loop_s or 1.0)) >= 0.05:
        yield Candidate({"gc_freeze": True}, now.found.get("gc", share / 2))


def _optimizer(now: Baseline) -> Iterator[Candidate]:
    is_costly = now.share(phases.OPTIMIZER) >= _NOTABLE or "fused_optimizer" in now.found
    if is_costly and any(one.type in FUSABLE for one in now.settings.optimizers):
        # Unless it may be kept, it is tried only to say what it would give.
        gain = now.gain_if(phases.OPTIMIZER, 3) if now.allow == NUMERICS else 0.0
        yield Candidate({"fused_optimizer": True}, gain)


def _keras(now: Baseline) -> Iterator[Candidate]:
    fuses = now.fact("keras") in ("tensorflow", "jax") and now.fact("steps_per_execution") == 1
    count = min(_STEPS_PER_EXECUTION, now.length.epoch or _STEPS_PER_EXECUTION)
    if fuses and now.has_brief_steps and "run_eagerly" not in now.settings.flags and count > 1:
        yield Candidate({"steps_per_execution": count}, 2 * _NOTABLE)
    # Keras fetches within its step, where the wait may not show.
    if now.fact("unprefetched") and (now.fact("keras") or now.share(phases.DATA) >= _LEAST_GAIN):
        yield Candidate({"dataset_prefetch": True}, max(now.share(phases.DATA) / 2, _LEAST_GAIN))


def _jax(now: Baseline) -> Iterator[Candidate]:
    job = now.trial.job
    compiling = job.time_s.get(phases.COMPILE, 0.0)
    steps_s = (now.length.steps or math.inf) * (job.work.step_s.mean or 1.0)
    if now.fact("jax_uncached") and (share := compiling / (compiling + steps_s)) >= _LEAST_GAIN:
        yield Candidate({"jax_compilation_cache": True}, share / 2)


def _of_the_model(now: Baseline) -> Iterator[Candidate]:
    """Undoes the settings for which `explain` has a rule."""
    if now.fact("gradient_checkpointing"):
        yield Candidate({"gradient_checkpointing": False}, now.share(phases.FORWARD))
    if now.fact("eager_attention"):
        yield Candidate({"attention": "sdpa"}, _NOTABLE)
    if now.settings.autocast and now.fact("device") == "cpu":
        yield Candidate({"autocast": False}, now.share(*phases.MODEL_WORK) / 2)


def _numerics(now: Baseline) -> Iterator[Candidate]:
    is_torch = now.fact("device") and not now.fact("keras")
    if not (is_torch and now.share(*phases.MODEL_WORK) >= _MAIN):
        return
    gain = now.gain_if(phases.COMPUTE, 1.3)
    if now.fact("lacks_tf32"):
        yield Candidate({"tf32": True}, gain)
    if not now.settings.autocast:
        yield Candidate({"autocast": "bfloat16"}, gain * 0.9)
    if now.fact("convolves"):
        yield Candidate({"channels_last": True}, gain * 0.8)
    # Compiling takes half a minute or more, which a short job never earns back.
    steps_s = (now.length.steps or math.inf) * (now.trial.job.work.step_s.mean or 0.0)
    if phases.COMPILE not in now.trial.job.time_s and gain * steps_s >= 30:
        yield Candidate({"compile": True}, 0.0)
