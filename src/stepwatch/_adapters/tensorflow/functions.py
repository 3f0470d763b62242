"""Custom loops: tf.data, `tf.function`, gradient tapes and checkpoints.

A traced function is one call. What it does is noted while it is traced, and marked at each call.
"""

from __future__ import annotations

import importlib
import sys
import weakref
from typing import Any

from stepwatch._adapters import loading, spans
from stepwatch._adapters.patches import Patches
from stepwatch._adapters.stand_ins import Advised, caller, within
from stepwatch._recorder import bounds, compiles, identities, names, run_state, settings
from stepwatch._recorder.hot import Replayer, core
from stepwatch._recorder.hot_types import Advice
from stepwatch._runfile import ops, phases

_marks_of: weakref.WeakKeyDictionary[Any, list[tuple[int, int]]] = weakref.WeakKeyDictionary()


class _Replays:
    exist = False  # of eager calls


def attach(patches: Patches, tf: Any) -> None:
    importlib.import_module("tensorflow.python")
    python, traced = sys.modules["tensorflow.python"], "eager.polymorphic_function"
    fetch, loader = "data.ops.iterator_ops.OwnedIterator", "data.ops.dataset_ops.DatasetV2"
    fetching = loading.with_fast_path(_if_eager(loading.fetching))
    if patches.advise(python, f"{fetch}.__next__", fetching, phases.DATA):
        patches.advise(python, f"{loader}.__iter__", _if_eager(loading.opening), phases.DATA)
    timing = Replayer(core, _if_eager(_time_call))
    marking = Replayer(core, _mark_call, by_subject=True)
    for path, advice, loses in (
        ("polymorphic_function.Function.__call__", timing, phases.COMPUTE),
        ("concrete_function.ConcreteFunction._call_flat", marking, "updates"),
        ("tracing_compilation._create_concrete_function", _time_trace, phases.COMPILE),
    ):
        patches.advise(python, f"{traced}.{path}", advice, loses)
    patches.advise(python, "eager.context.graph_mode", _forget_replays, "steps")
    patches.advise(tf, "GradientTape.gradient", _time_gradient, phases.BACKWARD)
    _time_tape(patches, tf.GradientTape)
    for save in ("Checkpoint.save", "Checkpoint.write", "CheckpointManager.save"):
        patches.time(tf.train, save, spans.CHECKPOINT, phases.CHECKPOINT)


def _if_eager(advice: Advice) -> Advice:
    """While a graph is being built, nothing really runs."""
    return lambda subject, /, *_, **__: advice(subject) if _is_eager() else None


def _is_eager() -> bool:
    return bool(sys.modules["tensorflow"].executing_eagerly())


def _repeat_while_eager(*, counts_down: bool = False) -> None:
    if not core.inside(names.COMPILE):  # there, a call is eager only for a moment
        run_state.part(_Replays).exist = True
        core.repeat(counts_down=counts_down)


def _forget_replays() -> None:
    """A graph is about to be built. A session's every run says so too, and keeps its replays."""
    replays = run_state.part(_Replays)
    core.memo_epoch += replays.exist
    replays.exist = False


def _note_in_graph(*marks: tuple[int, int]) -> None:
    """The body of a loop or a branch is a graph of its own, whose marks nobody makes."""
    graph = sys.modules["tensorflow"].compat.v1.get_default_graph()
    _marks_of.setdefault(graph, []).extend(marks)


def _time_call(function: Any) -> Advised:
    if sys.modules["tensorflow"].config.functions_run_eagerly():
        settings.flag_is_on("run_eagerly", "run_functions_eagerly")
    _repeat_while_eager()
    return within(spans.COMPUTE, leave=(ops.FORWARD_END,))


def _mark_call(function: Any, /, *_: Any, **__: Any) -> Advised:
    if core.inside(names.TRAINERS_STEP | names.DATA | names.FORWARD):
        core.repeat()
        return
    marks = _marks_of.get(function.graph, ())
    if not _is_eager():
        _note_in_graph(*marks)
        return
    flags = ops.LEARNS if marks else 0
    is_counted = (ops.BACKWARD, 0) in marks and bounds.step_seen(caller())
    _repeat_while_eager(counts_down=is_counted)
    core.mark(ops.FORWARD, *ops.pack_call(identities.number_of(function), 0, flags))
    yield
    for op, value in marks:
        core.mark(op, 0, value)


def _time_trace(*args: Any, **_: Any) -> Advised:
    name = str(getattr(args[-1] if args else None, "name", None) or "function")
    if compiles.enter(spans.COMPILE, name):
        try:
            given = getattr(args[0], "parameters", {})
            compiles.traced_with(name, {n: _traced_as(p.type_constraint) for n, p in given.items()})
            yield
        finally:
            spans.COMPILE.leave()


def _traced_as(constraint: Any) -> tuple[str, object]:
    text = repr(constraint)
    return compiles.VALUE if "Literal[" in text else compiles.SHAPE, text


def _time_gradient(*_: Any, **__: Any) -> Advised:
    if _is_eager():
        bounds.step_seen(caller())
        yield from within(spans.BACKWARD, leave=(ops.BACKWARD,))
    else:
        _note_in_graph((ops.BACKWARD, 0))


def time_optimizer(optimizer: Any, /, *_: Any, **__: Any) -> Advised:
    # One that accumulates decides for itself when to update, so its calls are no updates.
    if getattr(optimizer, "gradient_accumulation_steps", None):
        return
    if not _is_eager():
        _note_in_graph((ops.UPDATE, identities.number_of(optimizer)))
    elif not core.inside(names.TRAINERS_STEP):
        yield from within(spans.OPTIMIZER, leave=(ops.UPDATE, 0, identities.number_of(optimizer)))


def _time_tape(patches: Patches, tape_class: Any) -> None:
    """Eagerly, the forward pass is what a tape records."""
    timed_tapes: set[int] = set()

    def on_enter(tape: Any) -> None:
        if _is_eager() and spans.FORWARD.enter(ops.FORWARD, 0, ops.LEARNS):
            timed_tapes.add(id(tape))

    def on_exit(tape: Any, /, *_: Any) -> None:
        if id(tape) in timed_tapes:
            timed_tapes.remove(id(tape))
            spans.FORWARD.leave(ops.FORWARD_END)

    if patches.advise(tape_class, "__exit__", on_exit, phases.FORWARD):
        patches.advise(tape_class, "__enter__", on_enter, phases.FORWARD)
