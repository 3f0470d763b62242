"""`tf.compat.v1` sessions. The ops that a run needs tell what kind of run it is."""

from __future__ import annotations

import enum
import re
import sys
from collections.abc import Callable, Iterable
from typing import Any

from stepwatch._adapters import spans
from stepwatch._adapters.patches import Patches
from stepwatch._adapters.stand_ins import Advised, caller, within
from stepwatch._recorder import bounds, identities
from stepwatch._recorder.batch_sizes import batch_size
from stepwatch._recorder.hot import Replayer, core
from stepwatch._recorder.hot_types import Advice
from stepwatch._runfile import ops, phases

_APPLIES = re.compile(r"(Resource)?(Sparse)?Apply")
_GRADIENT = re.compile(r"(^|/)(gradients(_\d+)?|gradient_tape)/")
_VARIABLES = ("VarHandleOp", "VariableV2", "Variable")
_NESTS = (list, tuple, dict)
_MOST_KNOWN = 1000


class RunKind(enum.Enum):
    LEARNS = enum.auto()
    EVALUATES = enum.auto()
    FETCHES = enum.auto()
    OTHER = enum.auto()


def attach(patches: Patches, tf: Any) -> None:
    python = sys.modules["tensorflow.python"]
    timing = Replayer(core, _time_run(tf), frames=1, by_subject=True)
    patches.advise(python, "client.session.BaseSession.run", timing, "sessions")
    patches.time(python, "training.saver.Saver.save", spans.CHECKPOINT, phases.CHECKPOINT)


def _time_run(tf: Any) -> Advice:
    known: dict[tuple[Any, ...], tuple[RunKind, list[int], list[Any]]] = {}

    def classify(session: Any, fetches: Any) -> tuple[RunKind, list[int], list[Any]]:
        try:
            wanted = [fetches] if isinstance(fetches, tf.Operation) else tf.nest.flatten(fetches)
            key = id(session), *(one if isinstance(one, str) else id(one) for one in wanted)
            if key not in known:
                if len(known) >= _MOST_KNOWN:
                    known.clear()
                # The fetches are kept, so that nothing else gets their identities.
                known[key] = *_kind_of(session.graph, wanted), wanted
            return known[key]
        except Exception:  # the session will say what is wrong with these fetches
            return RunKind.OTHER, [], []

    def time_run(session: Any, fetches: Any, feed_dict: Any = None, *_: Any, **__: Any) -> Advised:
        if not spans.COMPUTE.ready():
            return
        kind, optimizers, wanted = classify(session, fetches)
        size = batch_size(feed_dict) if kind is RunKind.LEARNS and feed_dict else None
        is_counted = kind is RunKind.LEARNS and bounds.step_seen(caller())
        if wanted:
            identities.number_of(session)  # so that no replay outlives it
            core.repeat(begin=_likeness(wanted, kind, size), counts_down=is_counted)
        if kind is RunKind.LEARNS:
            if size is not None:
                core.mark(ops.SAMPLES, 0, size)
            yield from within(spans.COMPUTE, (ops.FORWARD, 0, ops.LEARNS), (ops.BACKWARD,))
        elif kind is RunKind.EVALUATES:
            yield from within(spans.COMPUTE, (ops.FORWARD,), (ops.FORWARD_END,))
        elif kind is RunKind.FETCHES:
            yield from within(spans.DATA)
        for optimizer in optimizers:
            core.mark(ops.UPDATE, 0, optimizer)

    return time_run


def _likeness(wanted: list[Any], kind: RunKind, size: int | None) -> Callable[..., bool]:
    """Returns whether a run has the same fetches, and as many samples if it learns."""

    def is_alike(session: Any, fetches: Any, feed_dict: Any = None, *_: Any, **__: Any) -> bool:
        given = fetches.values() if type(fetches) is dict else fetches
        if [*map(id, given if type(fetches) in _NESTS else (fetches,))] != [*map(id, wanted)]:
            return False
        return kind is not RunKind.LEARNS or size == (batch_size(feed_dict) if feed_dict else None)

    return is_alike


def _kind_of(graph: Any, fetches: list[Any]) -> tuple[RunKind, list[int]]:
    elements = map(graph.as_graph_element, fetches)
    needed = _needed_by(getattr(element, "op", element) for element in elements)
    types = {op.type for op in needed}
    if applying := [id(op) for op in needed if _APPLIES.match(op.type)]:
        return RunKind.LEARNS, [min(applying)]
    if any(_GRADIENT.search(op.name) for op in needed) and any("Assign" in kind for kind in types):
        return RunKind.LEARNS, []  # it accumulates gradients
    iterates = any(kind.startswith("IteratorGetNext") for kind in types)
    if types.isdisjoint(_VARIABLES):
        return (RunKind.FETCHES if iterates else RunKind.OTHER), []
    has_input = iterates or any(
        kind.startswith(("Placeholder", "MatMul", "Conv")) for kind in types
    )
    restores = any(kind.startswith(("Restore", "Save")) for kind in types)
    return (RunKind.EVALUATES if has_input and not restores else RunKind.OTHER), []


def _needed_by(roots: Iterable[Any]) -> set[Any]:
    found, waiting = set(), list(roots)
    while waiting:
        op = waiting.pop()
        if op not in found:
            found.add(op)
            waiting += [*(tensor.op for tensor in op.inputs), *op.control_inputs]
    return found
