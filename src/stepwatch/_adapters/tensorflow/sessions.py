"""`tf.compat.v1` sessions. A run is recorded as what the ops that it needs do."""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from stepwatch._adapters import spans
from stepwatch._adapters.patches import Patches
from stepwatch._adapters.stand_ins import Advised, caller, within
from stepwatch._recorder import bounds, identities
from stepwatch._recorder.batch_sizes import batch_size, outline_reader
from stepwatch._recorder.hot import OutlineCache, Replayer, core
from stepwatch._recorder.hot_types import Advice
from stepwatch._runfile import ops, phases

_APPLIES = re.compile(r"(Resource)?(Sparse)?Apply")
_GRADIENT = re.compile(r"(^|/)(gradients(_\d+)?|gradient_tape)/")
_VARIABLES = ("VarHandleOp", "VariableV2", "Variable")
_NESTS = (list, tuple, dict)
_MOST_KNOWN = 1000


class _Work(NamedTuple):
    """What some fetches make a session do."""

    reads_an_iterator: bool = False
    calls_a_model: bool = False
    keeps_gradients: bool = False  # it applies them, or adds them up
    optimizers: tuple[int, ...] = ()


def attach(patches: Patches, tf: Any) -> None:
    python = sys.modules["tensorflow.python"]
    timing = Replayer(core, _time_run(tf), frames=1, by_subject=True)
    patches.advise(python, "client.session.BaseSession.run", timing, "sessions")
    patches.time(python, "training.saver.Saver.save", spans.CHECKPOINT, phases.CHECKPOINT)


def _time_run(tf: Any) -> Advice:
    known: dict[tuple[Any, ...], tuple[_Work, list[Any]]] = {}

    def look_up(session: Any, fetches: Any) -> tuple[_Work, list[Any]]:
        try:
            wanted = [fetches] if isinstance(fetches, tf.Operation) else tf.nest.flatten(fetches)
            key = id(session), *(one if isinstance(one, str) else id(one) for one in wanted)
            if key not in known:
                if len(known) >= _MOST_KNOWN:
                    known.clear()
                # The fetches are kept, so that nothing else gets their identities.
                known[key] = _work_of(session.graph, wanted), wanted
            return known[key]
        except Exception:  # the session will say what is wrong with these fetches
            return _Work(), []

    def time_run(session: Any, fetches: Any, feed_dict: Any = None, *_: Any, **__: Any) -> Advised:
        if not spans.COMPUTE.ready():
            return
        work, wanted = look_up(session, fetches)
        size = batch_size(feed_dict) if work.keeps_gradients and feed_dict else None
        is_counted = work.keeps_gradients and bounds.step_seen(caller())
        if wanted:
            identities.number_of(session)  # so that no replay outlives it
            core.repeat(begin=_likeness(wanted, work, size), counts_down=is_counted)
        if work.keeps_gradients:
            if size is not None:
                core.mark(ops.SAMPLES, 0, size)
            yield from within(spans.COMPUTE, (ops.FORWARD, 0, ops.LEARNS), (ops.BACKWARD,))
        elif work.calls_a_model:
            yield from within(spans.COMPUTE, (ops.FORWARD,), (ops.FORWARD_END,))
        elif work.reads_an_iterator:
            yield from within(spans.DATA)
        for optimizer in work.optimizers:
            core.mark(ops.UPDATE, 0, optimizer)

    return time_run


def _likeness(wanted: list[Any], work: _Work, size: int | None) -> Callable[..., bool]:
    """Returns whether a run has the same fetches, and as many samples if it learns."""

    def is_alike(session: Any, fetches: Any, feed_dict: Any = None, *_: Any, **__: Any) -> bool:
        given = fetches.values() if type(fetches) is dict else fetches
        if [*map(id, given if type(fetches) in _NESTS else (fetches,))] != [*map(id, wanted)]:
            return False
        return not work.keeps_gradients or size == (batch_size(feed_dict) if feed_dict else None)

    return OutlineCache(is_alike, _reader_of)


@functools.lru_cache(256)
def _reader_of(kind: type) -> Callable[[Any], object] | None:
    """A session and the parts of its graph count by their identity, and their names by value."""
    tf = sys.modules["tensorflow"]
    if issubclass(kind, (tf.Tensor, tf.Operation, tf.Variable, tf.compat.v1.Session)):
        return id
    return str if kind is str else outline_reader(kind)


def _work_of(graph: Any, fetches: list[Any]) -> _Work:
    elements = map(graph.as_graph_element, fetches)
    needed = _needed_by(getattr(element, "op", element) for element in elements)
    types = {op.type for op in needed}

    def has(*starts: str) -> bool:
        return any(kind.startswith(starts) for kind in types)

    applying = sorted(id(op) for op in needed if _APPLIES.match(op.type))
    assigns = any("Assign" in kind for kind in types)
    adds_up = assigns and any(_GRADIENT.search(op.name) for op in needed)
    has_input = has("IteratorGetNext", "Placeholder", "MatMul", "Conv")
    has_weights = not types.isdisjoint(_VARIABLES)
    return _Work(
        reads_an_iterator=has("IteratorGetNext") and not has_weights,
        calls_a_model=has_input and has_weights and not has("Restore", "Save"),
        keeps_gradients=bool(applying) or adds_up,
        optimizers=tuple(applying[:1]),
    )


def _needed_by(roots: Iterable[Any]) -> set[Any]:
    found, waiting = set(), list(roots)
    while waiting:
        op = waiting.pop()
        if op not in found:
            found.add(op)
            waiting += [*(tensor.op for tensor in op.inputs), *op.control_inputs]
    return found
