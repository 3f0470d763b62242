"""The tensors that are alive on the model's device, by what they are for."""

from __future__ import annotations

import contextlib
import gc
import sys
from collections.abc import Iterator
from typing import Any

import torch

from stepwatch._adapters.torch import torch_settings
from stepwatch._adapters.torch.inspection.graph import Graph
from stepwatch._recorder import memory_limits
from stepwatch._runfile.memory_errors import tells_of_no_memory
from stepwatch._runfile.trial_facts import TrialFacts


def has_run_out() -> bool:
    """Whether the exception that is ending the script is for lack of memory."""
    error = getattr(sys, "last_value", None)
    return error is not None and tells_of_no_memory(type(error).__name__, str(error))


def note(facts: TrialFacts, device: Any, *, with_graphs: bool = False) -> None:
    """Adds the storages, the memory that is in none of them, and the limit."""
    storages: dict[int, tuple[int, int, str]] = {}
    for kind, tensor in _tensors(with_graphs):
        with contextlib.suppress(RuntimeError, NotImplementedError):  # it may have no storage
            if tensor.device == (device or torch.device("cpu")):
                storage = getattr(tensor, "_local_tensor", tensor).untyped_storage()
                storages.setdefault(
                    storage.data_ptr(), (storage.data_ptr(), storage.nbytes(), kind)
                )
    facts.storages = list(storages.values())
    if device:
        free, facts.limit_bytes = torch.cuda.mem_get_info()
        overhead = facts.limit_bytes - free - torch.cuda.memory_reserved()
    else:
        facts.limit_bytes = memory_limits.of_host()[0]
        in_tensors = sum(size for _, size, _ in facts.storages)
        overhead = max(0, memory_limits.trimmed_resident_bytes() - in_tensors)
    facts.overhead_bytes = facts.overhead_bytes or overhead


def _tensors(with_graphs: bool) -> Iterator[tuple[str, Any]]:
    """Yields each with its kind. Of several that share a storage, the first one's kind counts."""
    optimizers = torch_settings.living_optimizers()
    found = [one for one in gc.get_objects() if issubclass(type(one), torch.Tensor)]
    weights = [one for one in found if issubclass(type(one), torch.nn.Parameter)]
    weights += [one for optimizer in optimizers for one in torch_settings.parameters_of(optimizer)]
    yield from (("weights", one) for one in weights)
    yield from (("gradients", one.grad) for one in weights if one.is_leaf and one.grad is not None)
    for state in (one for optimizer in optimizers for one in optimizer.state.values()):
        values = state.values() if isinstance(state, dict) else ()
        yield from (("optimizer", one) for one in values if isinstance(one, torch.Tensor))
    yield from (("other" if one.grad_fn is None else "activations", one) for one in found)
    for node in Graph(found).nodes.values() if with_graphs else ():
        for name in (one for one in dir(node) if one.startswith("_saved_")):
            with contextlib.suppress(Exception):  # backward has freed it, or there is no memory
                if isinstance(saved := getattr(node, name), torch.Tensor):
                    yield "activations", saved
