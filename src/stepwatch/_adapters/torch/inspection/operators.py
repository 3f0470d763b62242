"""Watches the torch functions that a model calls: their FLOPs, and those that wait for a device.

It is a function mode, as `torch.set_default_device` is, and calls each function as it was called.
A dispatch mode, such as torch's own FLOP counter, would change which kernels run.
"""

from __future__ import annotations

import bisect
import math
import operator
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from stepwatch._adapters.stand_ins import Advised, caller, stand_in
from stepwatch._adapters.torch.inspection import graph, products
from stepwatch._adapters.torch.inspection.layer_names import named_layers, own_parameters
from stepwatch._adapters.torch.tracing import is_traced, is_transformed, may_read_values, unobserved
from stepwatch._recorder import stacks
from stepwatch._recorder.hot import core
from stepwatch._recorder.hot_types import stack_from

next_node_number = torch._C._autograd._get_sequence_nr

_FUSES_IN_EVAL = (
    torch.nn.TransformerEncoder,
    torch.nn.TransformerEncoderLayer,
    torch.nn.MultiheadAttention,
)
_READS = {"item", "tolist", "cpu", "nonzero", "masked_select", "unique", "equal", "allclose"}
_READS |= {"__bool__", "__float__", "__int__", "__index__", "__repr__", "__format__"}
_LARGE = 4096  # elements of a result, from which its work may outweigh its call
_LOOKED_AT = 4096  # elements of a factor, for denormal numbers
_DENORMAL_SHARE = 0.05  # of a factor; fewer cost little


class _Counted(NamedTuple):
    nodes: range  # the autograd nodes that it made
    precision: str
    backward: int
    if_recomputed: int


@dataclass
class Count:
    """What one round did. It becomes a part of the round's note."""

    flops: Counter[str] = field(default_factory=Counter)  # by precision
    unknown: str | None = None  # why FLOPs are missing
    products_ns: int = 0  # on the host, in forward
    calls_ns: int = 0  # likewise, in all functions
    large_ns: int = 0  # of those, in functions with a large result
    denormal_ns: int = 0  # in products with denormal numbers; only a trial looks
    syncs: dict[str, list[int]] = field(default_factory=dict)  # by line: how many, and idle ns


class Operators:
    def __init__(self) -> None:
        self.count, self.weights = Count(), set[int]()  # `id`s of the products' parameters
        self._mode, self._counted = _Mode(self), list[_Counted]()
        self._last_sync: tuple[str, int] | None = None
        self._is_sharded = False

    def stand_aside(self) -> None:
        """Stops watching, for the rest of the model's call."""
        self._mode.leave()

    def around(self, module: Any, args: tuple[Any, ...], is_outermost: bool) -> Advised:
        """For `yield from`, around a module's call."""
        if is_outermost:
            self._mode.__enter__()
        try:
            yield from self._keeping_the_fast_path(module, args)
        finally:
            if is_outermost:
                self._mode.leave()
                self._end_idling()

    def _keeping_the_fast_path(self, module: Any, args: tuple[Any, ...]) -> Advised:
        """Under any mode, torch's transformer layers would give up their kernels for inference."""
        if _is_compiled(module):  # it would be compiled for the mode, and then again without
            self.count.unknown = "operators can't be seen in a job that uses torch.compile"
            self._mode.leave()
        with unobserved():
            may_fuse = _may_fuse(module, args)
        if not may_fuse or not self._mode.leave():
            yield
            return
        try:
            yield
        finally:
            self._mode.__enter__()
        with unobserved():
            if args and not args[0].is_nested:
                flops = products.of_fused_attention(module, args[0])
                self.count.flops[_precision(args[0])] += flops
            else:
                self.count.unknown = "a fused attention layer's input can't be seen"

    def called(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Advised:
        """Advises the call of each torch function."""
        name = getattr(function, "__name__", "")
        first_node, began = next_node_number(), core.now()
        result = yield (function, *args), kwargs or {}
        took, nodes = core.now() - began, range(first_node, next_node_number())
        with unobserved():
            self.count.calls_ns += took
            self.count.large_ns += took * _is_large(result)
            if products.is_a_product(name):
                self._count(name.partition(".")[0].strip("_"), result, args, kwargs, nodes, took)
            if _is_a_custom_operator(function):
                self.count.unknown = f"the custom operator {function} has no formula"
            if _waits_for_its_device(name, args):
                self._end_idling()
                self._last_sync = stacks.place_of(stack_from(caller())) or "", core.now()
            elif isinstance(result, torch.Tensor):
                self._end_idling()

    def _count(
        self, name: str, result: Any, args: Any, kwargs: Any, nodes: range, took: int
    ) -> None:
        if is_traced() or is_transformed():
            self.count.unknown = "a part of the model runs under a tracer or a transform"
            return
        try:
            found = list(products.FORMULAS[name](result, *args, **kwargs or {}))
        except Exception:  # there is no formula for these arguments, or none at all
            if not nodes:  # else the graph may tell
                self.count.unknown = f"the operator {name} has no formula"
        else:
            self._add(found, nodes, result, name, took)

    def _end_idling(self) -> None:
        """After a wait, the device has nothing to do at least until the next operator is queued."""
        if self._last_sync is not None:
            (where, since), self._last_sync = self._last_sync, None
            times, idle_ns = self.count.syncs.get(where, (0, 0))
            self.count.syncs[where] = [times + 1, idle_ns + core.now() - since]

    def _add(
        self, found: list[products.Product], nodes: range, result: Any, name: str, took: int
    ) -> None:
        result = result[0] if isinstance(result, tuple) else result
        precision = _precision(result, by_cudnn=name.startswith(("conv", "lstm", "gru", "rnn")))
        if (ranks := _ranks_that_share(result)) > 1:
            found = [one._replace(flops=one.flops // ranks) for one in found]
            self._is_sharded = True
        factors = [(one.flops, factor) for one in found for factor in one.factors]
        tensors = [factor for _, factor in factors if factor is not None]
        learnt = [n for n, one in factors if one is None or one.requires_grad]
        unfrozen = [n for n, one in factors if not _is_a_weight(one) or one.requires_grad]
        self._counted.append(_Counted(nodes, precision, sum(learnt), sum(unfrozen)))
        self.weights.update(id(one) for one in tensors if _is_a_weight(one))
        self.count.flops[precision] += sum(one.flops for one in found)
        self.count.products_ns += took
        if may_read_values():
            self.count.denormal_ns += took * any(map(_has_denormals, tensors))

    def check_nodes(self, walked: graph.Graph) -> None:
        """Makes the count unknown if the graph has a node whose work can't be seen."""
        if node := next(filter(graph.hides_its_work, walked.nodes.values()), None):
            self.count.unknown = f"the work inside {node.name()} can't be seen"

    def add_backward(self, walked: graph.Graph, first_node: int) -> None:
        """Counts a pass, and the products that were made outside any model from `first_node` on."""
        numbers, covered, flops = walked.numbers, set[int](), self.count.flops
        for one in self._counted:
            at, until = (bisect.bisect_left(numbers, n) for n in (one.nodes.start, one.nodes.stop))
            if at < until:
                covered.update(numbers[at:until])
                flops[one.precision] += one.backward
            elif not one.nodes and graph.recomputes(walked.nodes.get(one.nodes.start - 1)):
                flops[one.precision] += one.if_recomputed
        for number in numbers[bisect.bisect_left(numbers, first_node) :]:
            node = walked.nodes[number]
            if number not in covered and (found := graph.flops_of(node)) != (0, 0):
                if found is None or self._is_sharded:
                    self.count.unknown = f"{type(node).__name__} has no formula"
                else:
                    flops[max(flops, key=flops.__getitem__, default="float32")] += sum(found)


class _Mode(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, operators: Operators) -> None:
        super().__init__()
        self.operators = operators

    __torch_function__ = stand_in(
        getattr(operator, "call", lambda function, /, *a, **k: function(*a, **k)),
        lambda mode, *call: mode.operators.called(*call),
    )

    def leave(self) -> bool:
        """Takes it off torch's stack, wherever it is. Returns whether it was there."""
        modes = [
            torch._C._pop_torch_function_stack()
            for _ in range(torch._C._len_torch_function_stack())
        ]
        for other in reversed(modes):
            if other is not self:
                torch._C._push_on_torch_function_stack(other)
        return any(one is self for one in modes)


def _precision(tensor: Any, by_cudnn: bool = False) -> str:
    name = str(tensor.dtype).removeprefix("torch.")
    if name != "float32" or not tensor.is_cuda:
        return name
    if torch.cuda.get_device_capability(tensor.device) < (8, 0):  # cuDNN's flag is on for any card
        return name
    backend = torch.backends.cudnn if by_cudnn else torch.backends.cuda.matmul
    try:
        return "tf32" if backend.allow_tf32 else name
    except RuntimeError:  # the script has used the newer setting
        return "tf32" if getattr(backend, "conv", backend).fp32_precision == "tf32" else name


def _ranks_that_share(result: Any) -> int:
    """Returns among how many ranks the making of a `DTensor` is divided. Its shape is global."""
    if type(result).__name__ != "DTensor":
        return 1
    axes = [at for at, one in enumerate(result.placements) if not one.is_replicate()]
    return math.prod(map(result.device_mesh.size, axes))


def _may_fuse(module: Any, args: tuple[Any, ...]) -> bool:
    if not isinstance(module, _FUSES_IN_EVAL) or module.training:
        return False
    weights = (one for _, layer in named_layers(module) for one in own_parameters(layer))
    return not (torch.is_grad_enabled() and any(one.requires_grad for one in (*args[:1], *weights)))


def _is_compiled(module: Any) -> bool:
    own = vars(module)
    return "dynamo_ctx" in own or own.get("_compiled_call_impl") is not None


def _is_large(result: Any) -> bool:
    first = result[0] if type(result) is tuple and result else result
    return type(first) is torch.Tensor and not is_traced() and first.numel() >= _LARGE


def _is_a_weight(factor: Any) -> bool:
    return isinstance(factor, torch.nn.Parameter)


def _is_a_custom_operator(function: Any) -> bool:
    is_operator = isinstance(function, (torch._ops.OpOverloadPacket, torch._ops.OpOverload))
    return is_operator and not str(function).startswith(("aten.", "profiler.", "fsdp.", "_c10d"))


def _waits_for_its_device(name: str, args: Any) -> bool:
    if name == "__getitem__":
        indices = args[1] if isinstance(args[1], tuple) else args[1:]
        return any(_is_on_a_device(one) and one.dtype == torch.bool for one in indices)
    return name in _READS and _is_on_a_device(args[0] if args else None)


def _is_on_a_device(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and not (value.is_cpu or value.is_meta)


def _has_denormals(tensor: Any) -> bool:
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    if not (is_plain and tensor.is_cpu and tensor.dtype == torch.float32):
        return False
    values = tensor.detach()
    values = values.view(-1) if values.is_contiguous() else values[(0,) * (values.dim() - 1)]
    # By their bits, since arithmetic on them is what is slow.
    bits = values[:: 1 + len(values) // _LOOKED_AT].view(torch.int32) & 0x7FFFFFFF
    return int(((bits > 0) & (bits < 1 << 23)).sum()) > _DENORMAL_SHARE * len(bits)
