"""The settings of a PyTorch job that can make it slow. Whether one does is judged afterwards."""

from __future__ import annotations

import contextlib
import os
import sys
import weakref
from typing import Any

from stepwatch._devices import following, peaks
from stepwatch._devices.torch_device import accelerator_kind
from stepwatch._passive import attribute
from stepwatch._recorder import bounds, run_state, session, settings, usage
from stepwatch._runfile.notes import OptimizerSettings, Settings


class _Optimizers(weakref.WeakValueDictionary[int, Any]):
    """Those that the run has made or used, by `id`."""


def add_optimizer(optimizer: Any) -> None:
    if not run_state.part(_Optimizers):
        bounds.learning_seen()
        session.note(Settings(has_optimizer=True))
    with contextlib.suppress(TypeError):  # an optimizer may be anything
        run_state.part(_Optimizers)[id(optimizer)] = optimizer


def note_anomaly_detection() -> None:
    """Call it within a backward pass, since a `with` block may turn it on."""
    if sys.modules["torch"].is_anomaly_enabled():
        settings.flag_is_on("detect_anomaly", "set_detect_anomaly", "detect_anomaly")


def note_autocast() -> None:
    """Call it within a model call."""
    torch = sys.modules["torch"]
    with contextlib.suppress(TypeError, AttributeError):  # before torch 2.4, it takes no device
        for kind in ("cpu", "cuda"):
            if torch.is_autocast_enabled(kind):
                name = str(torch.get_autocast_dtype(kind)).removeprefix("torch.")
                session.note(Settings(autocast=name))


def note_all(*, is_compiled: bool) -> None:
    torch, devices = sys.modules["torch"], following.current().streams.devices
    if devices and os.environ.get("CUDA_LAUNCH_BLOCKING") == "1":
        settings.flag_is_on("cuda_launch_blocking", "CUDA_LAUNCH_BLOCKING")
    threads, living = torch.get_num_threads(), living_optimizers()
    session.note(
        Settings(
            threads=threads,
            cores=usage.cores(),
            is_compiled=is_compiled,
            optimizers=[_described(one) for one in living[:8]],
        )
    )
    if session.current and session.current.first_time("the lines of settings"):
        name = devices[0].name() if devices else peaks.name_of_cpu(threads)
        unused = None if devices else accelerator_kind(torch)
        session.note(Settings(measured_peaks=peaks.remembered(name), unused_device=unused))
        settings.note_lines(
            threads=("set_num_threads", "OMP_NUM_THREADS"),
            float64=("float64", "double"),
            autocast=("autocast", "fp16", "bf16", "half", "float16", "bfloat16"),
            checkpointing=("gradient_checkpointing", "checkpoint", "checkpoint_sequential"),
            device=("device", "cpu"),
            loader=("DataLoader",),
            non_blocking=("non_blocking",),
            embedding=("Embedding", "EmbeddingBag"),
            optimizer=tuple(type(one).__name__ for one in living),
        )


def living_optimizers() -> list[Any]:
    return list(run_state.part(_Optimizers).values())


def parameters_of(optimizer: Any) -> list[Any]:
    return [one for group in attribute(optimizer, "param_groups") or () for one in group["params"]]


def _described(optimizer: Any) -> OptimizerSettings:
    defaults, parameters = attribute(optimizer, "defaults") or {}, parameters_of(optimizer)
    learnt = [one for one in parameters if one.requires_grad or one.grad is not None]
    # torch's own work on lists of tensors by default, but only on CUDA and its like.
    by_default = "foreach" in defaults and not any(one.is_cpu or one.is_mps for one in learnt[:1])
    foreach = by_default if defaults.get("foreach") is None else defaults["foreach"]
    return OptimizerSettings(
        type=type(optimizer).__name__,
        tensors=len(learnt),
        elements=sum(one.numel() for one in learnt),
        loops=not (foreach or defaults.get("fused")),
        options=[name for name in ("fused", "foreach") if name in defaults],
    )


def in_no_optimizer(leaves: list[tuple[Any, int]]) -> list[int]:
    """Returns the nodes that compute a gradient for a parameter which nothing updates."""
    trained = {
        id(one): one for optimizer in living_optimizers() for one in parameters_of(optimizer)
    }
    kind, in_graph = sys.modules["torch"].nn.Parameter, {id(one) for one, _ in leaves}
    # An optimizer's tensor that is not in the graph may be a shard or a master copy of one that is.
    absent = [one for key, one in trained.items() if key not in in_graph and one.requires_grad]
    if in_graph.isdisjoint(trained) or any(type(one) is not kind for one in absent):
        return []
    copied = {one.shape for one in absent}
    others = [(one, node) for one, node in leaves if id(one) not in trained]
    return [node for one, node in others if type(one) is kind and one.shape not in copied]
