"""MXNet 1.x, with `Module` or Gluon.

Its engine is asynchronous and has no timing events, so all of the model's work is `compute`,
and lasts until the weights are updated.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from stepwatch._adapters import loading, spans
from stepwatch._adapters.patches import Patches
from stepwatch._adapters.stand_ins import Advised, caller
from stepwatch._devices import arrays, waiter
from stepwatch._recorder import bounds, identities
from stepwatch._recorder.hot import CallFailed
from stepwatch._recorder.hot_types import Advice
from stepwatch._runfile import ops, phases


def attach(patches: Patches, mx: Any) -> None:
    patches.advise(mx, "io.DataIter.__next__", loading.fetching, phases.DATA)
    patches.advise(mx, "gluon.data.DataLoader.__iter__", loading.opening_a_generator, phases.DATA)
    patches.advise(mx, "gluon.data.DataLoader.__len__", loading.measuring, None)

    module, compute = mx.module.Module, spans.COMPUTE
    patches.time(
        module, "forward_backward", compute, phases.COMPUTE,
        enter=ops.FORWARD, leave=ops.BACKWARD, describe=lambda *_, **__: (0, ops.LEARNS),
    )  # fmt: skip
    patches.time(module, "update_metric", compute, None)
    patches.advise(module, "update", _time_update(_module_weights), "updates")
    patches.time(module, "score", spans.VALIDATION, phases.VALIDATION)

    patches.time(
        mx, "gluon.Block.__call__", compute, phases.COMPUTE, enter=ops.FORWARD,
        leave=ops.FORWARD_END,
        describe=lambda *_, **__: (0, ops.LEARNS * mx.autograd.is_recording()),
    )  # fmt: skip
    for backward in ("nd.NDArray.backward", "autograd.backward"):
        patches.time(mx, backward, compute, phases.COMPUTE, leave=ops.BACKWARD)
    patches.advise(mx, "gluon.Trainer.step", _time_update(_gluon_weights), "updates")

    saves = ("module.Module.save_checkpoint", "callback.save_checkpoint", "model.save_checkpoint")
    for save in (*saves, "gluon.Block.save_parameters", "gluon.Trainer.save_states"):
        patches.time(mx, save, spans.CHECKPOINT, phases.CHECKPOINT)


def _time_update(weights_of: Callable[[Any], list[Any]]) -> Advice:
    def update_and_follow(owner: Any, /, *_: Any, **__: Any) -> Advised:
        if not spans.COMPUTE.enter():
            return
        bounds.step_seen(caller())
        try:
            yield
        except CallFailed:
            spans.COMPUTE.leave()
            return
        # The first layer's gradient is the last to be computed.
        for weights in () if waiter.skips() else weights_of(owner)[:1]:
            arrays.follow(weights)
        spans.COMPUTE.leave(ops.UPDATE, 0, identities.number_of(owner))

    return update_and_follow


def _module_weights(module: Any) -> list[Any]:
    return list(module._exec_group.param_arrays[0])


def _gluon_weights(trainer: Any) -> list[Any]:
    return list(next((p._data for p in trainer._params if p.grad_req != "null"), None) or ())
