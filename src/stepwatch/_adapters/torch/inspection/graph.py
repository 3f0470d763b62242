"""The autograd graph of one backward pass.

Autograd numbers its nodes as it makes them, and runs them from the highest number down. So a
node's number tells which layer made it, and a layer's nodes run one after the other.
"""

from __future__ import annotations

import math
from typing import Any

from stepwatch._adapters.torch.inspection.products import is_a_product

_MOST_NODES = 200_000
_MATRIX_PRODUCTS = ("MmBackward0", "BmmBackward0", "AddmmBackward0", "BaddbmmBackward0")


class Graph:
    def __init__(self, outputs: Any) -> None:
        roots = outputs if isinstance(outputs, (tuple, list)) else [outputs]
        waiting = list({node for one in roots if (node := getattr(one, "grad_fn", None))})
        seen = set(waiting)
        self.nodes: dict[int, Any] = {}  # by number
        self.leaves: list[tuple[Any, int]] = []  # each with the number of a node that feeds it
        while waiting and len(seen) < _MOST_NODES:
            node = waiting.pop()
            self.nodes[number := node._sequence_nr()] = node
            for before, _ in node.next_functions:
                if before is not None and before not in seen:
                    seen.add(before)
                    if type(before).__name__ == "AccumulateGrad":
                        self.leaves.append((before.variable, number))
                    else:
                        waiting.append(before)
        self.numbers = sorted(self.nodes)


def flops_of(node: Any) -> tuple[int, int] | None:
    """Returns a node's forward and backward FLOPs, or None if its shapes don't tell.

    It reads no saved tensor, since that could set off a recomputation.
    """
    name = type(node).__name__
    if name not in _MATRIX_PRODUCTS:
        return None if is_a_product(name) else (0, 0)
    factors = zip(node.next_functions[-2:], (-1, -2), strict=True)
    inner = [one._input_metadata[at].shape[axis] for (one, at), axis in factors if one is not None]
    if not inner:
        return None
    forward = 2 * math.prod(node._input_metadata[0].shape) * inner[0]
    return forward, forward * len(inner)


def hides_its_work(node: Any) -> bool:
    """Whether it is a compiled graph or a custom function, which may run any kernel.

    torch's own custom functions only serve hooks, checkpointing and collectives.
    """
    name, kind = node.name(), vars(type(node)).get("_forward_cls")
    is_custom = kind is not None and not kind.__module__.startswith("torch.")
    return is_custom or any(part in name for part in ("CppNode", "DifferentiableGraph", "Compiled"))


def recomputes(node: Any) -> bool:
    """Whether it runs a stretch of forward again with gradients on, and then goes back over it."""
    return type(node).__name__ == "CheckpointFunctionBackward"
