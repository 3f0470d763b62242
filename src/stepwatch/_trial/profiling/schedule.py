"""Takes a trial through its stages: warm-up, unprofiled steps, and then each closer look."""

from __future__ import annotations

import contextlib
import os
import sys
from collections import Counter
from collections.abc import Generator
from typing import Any, Protocol

from stepwatch._changes.change import AfterImport
from stepwatch._recorder import hot, names, session
from stepwatch._recorder.hot import core
from stepwatch._runfile import ops
from stepwatch._runfile.trial_facts import MEMORY_TRACE, STEP_MARKER, TIME_TRACE, TrialFacts
from stepwatch._trial import abrupt_end
from stepwatch._trial.profiling.line_tracer import LineTracer

Stages = Generator[None, None, None]  # it yields to wait for the end of a cycle

_WARMUP_CYCLES = 3  # since the last compile
_PATIENCE_NS = 2 * 10**9  # for an update, before a backward pass or a model call ends each cycle
_INFERENCE_NS = 5 * 10**9  # more without learning, before the job is taken to only infer
_MOST_ACCUMULATED = 256
_UNPROFILED, _PROFILED = (2, 8), (2, 5)  # the fewest and the most cycles
_STAGE_NS = 3 * 10**9
_BESIDE_TRAINING = names.VALIDATION | names.CHECKPOINT | names.COMPILE


class Profiler(Protocol):
    """One framework's."""

    def start(self) -> None: ...

    def stop(self, path: str) -> None:
        """Writes a trace in Chrome's format."""

    def mark(self, name: str) -> None: ...

    def wait(self) -> None:
        """Returns once the device is idle."""

    def look_closer(self, tracer: LineTracer, folder: str) -> Stages: ...

    def finish(self) -> None:
        """Adds the facts that need no further step."""


def begin(config: dict[str, Any], after_import: AfterImport) -> None:
    """Makes the first rank of a trial leave its traces and facts in the run's folder."""
    schedule = _Schedule(config["folder"])
    hot.observe(schedule.at_record)
    session.on_close.append(schedule.at_close)


class _Schedule:
    def __init__(self, folder: str) -> None:
        self._folder, self._facts, self._pid = folder, TrialFacts(), os.getpid()
        self._seen, self._first_seen = Counter[tuple[int, int]](), dict[tuple[int, int], int]()
        self._edge: tuple[int, int] | None = None  # the op and value that end each cycle
        self._stages: Stages | None = None
        self._profiler: Profiler | None = None
        self._has_learnt = False

    def at_record(self, op: int, subject: int, value: int) -> None:
        if op == ops.COMPILING and self._edge is None:
            self._seen.clear()
        if op not in (ops.UPDATE, ops.BACKWARD, ops.FORWARD) or core.inside(_BESIDE_TRAINING):
            return
        if op != ops.FORWARD and self._edge and self._edge[0] == ops.FORWARD:
            self._start_anew()
        if op == ops.FORWARD:  # whatever its input's length
            value &= (1 << ops.COLUMNS_SHIFT) - 1
        if self._edge is None and self._is_warm((op, value)):
            self._edge, self._stages = (op, value), self._run()
        if self._stages and (op, value) == self._edge and next(self._stages, self) is self:
            abrupt_end.now()

    def _start_anew(self) -> None:
        """The job learns after all, so the calls that were looked at only prepared for that."""
        if self._stages is not None:
            self._stages.close()
        self._edge = self._stages = self._profiler = None
        self._facts = TrialFacts()
        for name in (TIME_TRACE, MEMORY_TRACE):
            with contextlib.suppress(FileNotFoundError):
                os.remove(os.path.join(self._folder, name))

    def _is_warm(self, kind: tuple[int, int]) -> bool:
        op, run = kind[0], session.current
        self._seen[kind] += 1
        self._has_learnt |= op != ops.FORWARD
        waited = core.now() - self._first_seen.setdefault(kind, core.now())
        if run is None or run.rank or self._seen[kind] < _WARMUP_CYCLES:
            return False
        if op == ops.UPDATE:
            return True
        if _has_an_optimizer():  # gradients that are only returned may be a part of forward
            return kind == (ops.BACKWARD, 0) and self._seen[kind] > _MOST_ACCUMULATED
        if op == ops.BACKWARD:
            return not any(one == ops.UPDATE for one, _ in self._first_seen)
        return not self._has_learnt and (waited > _PATIENCE_NS or self._seen[kind] > 10)

    def _run(self) -> Stages:
        facts = self._facts
        profiler = self._profiler = _profiler_for(facts)
        profiler.wait()
        facts.unprofiled.append(core.now())
        for _ in _cycles(*_UNPROFILED):
            yield
            facts.unprofiled.append(core.now())
        profiler.wait()
        facts.unprofiled[-1] = core.now()
        tracer = LineTracer(facts.places, profiler.mark)
        profiler.start()
        tracer.start()
        try:
            yield  # the first profiled cycle fills the tracer's and the profiler's caches
            profiler.mark(STEP_MARKER)
            tracer.line_runs.clear()
            for _ in _cycles(*_PROFILED):
                yield
                profiler.mark(STEP_MARKER)
        finally:
            tracer.stop()
            facts.line_runs = {str(place): runs for place, runs in tracer.line_runs.items()}
            profiler.stop(os.path.join(self._folder, TIME_TRACE))
            facts.write(self._folder)
        yield from profiler.look_closer(tracer, self._folder)
        until = core.now() + _INFERENCE_NS
        while not self._has_learnt and core.now() < until:
            yield

    def at_close(self, status: str) -> None:
        run = session.current
        if os.getpid() != self._pid or run is None or run.rank or not self._first_seen:
            return
        hot.unobserve(self.at_record)
        if self._stages is not None:
            self._stages.close()
        (self._profiler or _profiler_for(self._facts)).finish()
        self._facts.write(self._folder)


def _cycles(fewest: int, most: int) -> Generator[None, None, None]:
    began = core.now()
    for done in range(most):
        if done < fewest or core.now() - began < _STAGE_NS:
            yield


def _has_an_optimizer() -> bool:
    settings = sys.modules.get("stepwatch._adapters.torch.torch_settings")
    return bool(settings and settings.living_optimizers())


def _profiler_for(facts: TrialFacts) -> Profiler:
    """Returns that of the framework which trains. Some import another, and never start it."""
    keras = getattr(sys.modules.get("keras"), "backend", None)
    in_jax = getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None)
    if keras and core.seen & names.TRAINER and not _has_an_optimizer():
        facts.framework = keras.backend()
    elif not core.seen & (names.FORWARD | names.BACKWARD) or "torch" not in sys.modules:
        facts.framework = "jax" if in_jax else "tensorflow"
    if facts.framework == "torch":
        from stepwatch._trial.profiling.torch_profiler import TorchProfiler

        return TorchProfiler(facts)
    from stepwatch._trial.profiling import xla_profilers

    is_jax = facts.framework == "jax"
    return (xla_profilers.JaxProfiler if is_jax else xla_profilers.TensorFlowProfiler)(facts)
