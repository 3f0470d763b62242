"""The process's rank, and its waits for the others, which are booked as `sync`."""

from __future__ import annotations

import functools
import re
import sys
from typing import Any

from stepwatch._adapters import spans
from stepwatch._adapters.patches import Patches
from stepwatch._adapters.stand_ins import Advised
from stepwatch._adapters.torch.probes import probes_of
from stepwatch._adapters.torch.tracing import unobserved
from stepwatch._recorder import session
from stepwatch._recorder.hot import CallFailed
from stepwatch._runfile import notes, ops, phases

_COLLECTIVE = re.compile("_?(all_?(reduce|gather|to_?all)|reduce|broadcast|gather|scatter|barrier)")


def attach(patches: Patches, torch: Any) -> None:
    if not torch.distributed.is_available():
        return
    timing_waits: list[bool] = []

    def joined(group: Any) -> None:
        if session.current is None:
            return
        if group is None:  # Ray kills its workers right after this
            session.note(notes.Process(left=True))
            session.current.flusher.write_now()
        elif group.size() > 1:
            session.current.become_a_rank(group.rank(), group.size())
            if not timing_waits:  # only now: a job of one process shouldn't pay for it
                timing_waits.append(True)
                _time_waits(patches, torch)
                if torch.distributed.get_backend(group) != "gloo":
                    _time_collectives(patches, torch)
                patches.warn_of_missing("torch")

    def on_new_group(pg: Any) -> Advised:
        yield
        joined(pg)

    patches.advise(torch, "distributed.distributed_c10d._update_default_pg", on_new_group, None)
    if torch.distributed.is_initialized():
        joined(torch.distributed.group.WORLD)


def _time_waits(patches: Patches, torch: Any) -> None:
    # Every collective that Python waits for ends here, and the compiler still knows each by name.
    probes, wait = probes_of(patches), "_C._distributed_c10d.Work.wait"
    buffers = "nn.parallel.DistributedDataParallel._distributed_broadcast_coalesced"
    probes.put(torch, wait, spans.SYNC, phases.SYNC, advice=_note_a_failure)
    probes.put(torch, buffers, spans.SYNC, None, advice=_note_a_failure)
    queue = torch.autograd.Variable._execution_engine.queue_callback
    patches.advise(torch, "autograd._engine_run_backward", functools.partial(_split, queue), None)


def _time_collectives(patches: Patches, torch: Any) -> None:
    """On a device, one that isn't asynchronous is queued on the stream, and nobody calls `wait`."""
    group = torch._C._distributed_c10d.ProcessGroup
    for name in [name for name in vars(group) if _COLLECTIVE.match(name)]:
        probes_of(patches).put(group, name, spans.SYNC, None, enter=ops.COLLECTIVE)


def _note_a_failure(*_: Any, **__: Any) -> Advised:
    try:
        yield
    except CallFailed as failure:
        if isinstance(failure.error, Exception):
            session.note(notes.Process(lost_a_peer=True))


def _split(queue: Any, outputs: Any, /, *_: Any, **__: Any) -> Advised:
    """DDP waits for its gradients in a final callback of the pass. Ours come before and after."""
    with unobserved():
        root = getattr(outputs[0], "grad_fn", None) if len(outputs) else None
    if root is None or _is_compiled() or not spans.SYNC.ready():
        return
    waiting = list[bool]()

    def enter() -> None:
        # On a device it is the stream that waits, between the events at these two edges.
        if spans.SYNC.enter(ops.COLLECTIVE):
            waiting.append(True)
            queue(leave)

    def leave() -> None:
        waiting.clear()
        spans.SYNC.leave()

    hook = root.register_prehook(lambda _: queue(enter))
    try:
        yield
    finally:
        hook.remove()
        if waiting:
            leave()
            session.note(notes.Process(lost_a_peer=True))


def _is_compiled() -> bool:
    """Compiled autograd would trace our hook."""
    compiler = sys.modules.get("torch._dynamo.compiled_autograd")
    return bool(getattr(compiler, "compiled_autograd_enabled", False))
