"""The FLOPs of torch's matrix products, convolutions and attention, from their shapes.

A multiplication with its addition counts as two. Backward repeats a product once for each of its
two factors that needs a gradient.
"""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from stepwatch._adapters.torch.inspection.layer_names import named_layers, own_parameters


class Product(NamedTuple):
    flops: int
    factors: tuple[Any, Any]  # tensors; None for one that is computed from trained weights


Formula = Callable[..., Iterator[Product]]  # of a function's result and its arguments


def _linear(result: Any, input: Any, weight: Any, *_: Any, **__: Any) -> Iterator[Product]:
    yield Product(2 * result.numel() * weight.shape[-1], (input, weight))


def _matmul(result: Any, left: Any, right: Any, *_: Any, **__: Any) -> Iterator[Product]:
    rows = left._nnz() / left.shape[0] if left.is_sparse else left.shape[-1]
    yield Product(round(2 * result.numel() * rows), (left, right))


def _add_matmul(result: Any, _: Any, left: Any, right: Any, **__: Any) -> Iterator[Product]:
    return _matmul(result, left, right)


def _grouped(result: Any, left: Any, right: Any, *_: Any, **__: Any) -> Iterator[Product]:
    """A factor with two axes is divided among the groups, so they don't multiply the work."""
    groups = left.shape[0] if left.dim() == right.dim() == 3 else 1
    yield Product(2 * groups * math.prod(left.shape[-2:]) * right.shape[-1], (left, right))


def _convolution(result: Any, input: Any, weight: Any, *_: Any, **__: Any) -> Iterator[Product]:
    yield Product(2 * result.numel() * math.prod(weight.shape[1:]), (input, weight))


def _transposed(result: Any, input: Any, weight: Any, *_: Any, **__: Any) -> Iterator[Product]:
    yield Product(2 * input.numel() * math.prod(weight.shape[1:]), (input, weight))


def _einsum(result: Any, equation: str, *operands: Any) -> Iterator[Product]:
    left, right = operands[0] if len(operands) == 1 else operands
    given, arrow, kept = equation.replace(" ", "").partition("->")
    first, second = given.split(",")
    head, _, tail = first.partition("...")
    sizes = dict(zip(head, left.shape, strict=False))
    sizes |= zip(tail[::-1], left.shape[::-1], strict=False)
    summed = [
        size for axis, size in sizes.items() if axis in second and not (arrow and axis in kept)
    ]
    if summed:
        yield Product(2 * result.numel() * math.prod(summed), (left, right))


def _attention(
    result: Any, query: Any, key: Any, value: Any, *_: Any, **__: Any
) -> Iterator[Product]:
    """In full, even if it is causal, as is the custom."""
    yield Product(2 * query.numel() * key.shape[-2], (query, key))
    yield Product(2 * result.numel() * key.shape[-2], (None, value))


def _multi_head_attention(
    result: Any, query: Any, key: Any, value: Any, *rest: Any, **named: Any
) -> Iterator[Product]:
    width, inward, outward = query.shape[-1], rest[2], rest[8]
    for name, given in zip("qkv", (query, key, value), strict=True):
        weight = named.get(f"{name}_proj_weight") if inward is None else inward
        yield Product(2 * given.numel() * width, (given, weight))
    yield Product(4 * query.numel() * key.shape[0], (None, None))
    yield Product(2 * query.numel() * width, (None, outward))


def _recurrent(result: Any, input: Any, *rest: Any) -> Iterator[Product]:
    """Packed sequences come with their lengths, so the weights are the last list."""
    lists = [one for one in rest if isinstance(one, (list, tuple))]
    weights = [one for one in lists[-1] if one.dim() == 2]
    rows = input.numel() // input.shape[-1]
    for weight in weights:
        yield Product(2 * rows * weight.numel(), (input if weight is weights[0] else None, weight))


def _cell(result: Any, input: Any, _: Any, inward: Any, hidden: Any, *__: Any) -> Iterator[Product]:
    return _recurrent(result, input, [inward, hidden])


def of_fused_attention(module: Any, input: Any) -> int:
    """Returns the forward FLOPs of torch's own transformer layers on their path for inference."""
    rows, flops = input.numel() // input.shape[-1], 0
    for _, layer in named_layers(module):
        flops += 2 * rows * sum(one.numel() for one in own_parameters(layer) if one.dim() == 2)
        if "num_heads" in vars(layer):
            flops += 4 * input.numel() * input.shape[-2 if layer.batch_first else 0]
    return flops


@functools.lru_cache(1024)
def is_a_product(name: str) -> bool:
    """Whether a function or an autograd node is named as one of those whose FLOPs count."""
    words = re.findall("[A-Z]?[a-z]+", name)
    return any(map(_PRODUCT.fullmatch, words)) and not name.lower().strip("_").startswith(
        "upsample"
    )


_PRODUCT = re.compile(
    "(b?add|sspadd)?(b|s|h?sp)?m[mv]|r?matmul|(tensor)?dot|einsum|(bi|tri)?linear|cdist"
    "|conv(olution)?|attention|rnn|lstm|gru",
    re.IGNORECASE,
)
_RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")
FORMULAS: dict[str, Formula] = {
    "linear": _linear,
    "grouped_mm": _grouped,
    "einsum": _einsum,
    "scaled_dot_product_attention": _attention,
    "multi_head_attention_forward": _multi_head_attention,
    **dict.fromkeys(("matmul", "mm", "bmm", "mv", "dot", "spmm"), _matmul),
    **dict.fromkeys(("addmm", "baddbmm"), _add_matmul),
    **dict.fromkeys(("conv1d", "conv2d", "conv3d"), _convolution),
    **dict.fromkeys(("conv_transpose1d", "conv_transpose2d", "conv_transpose3d"), _transposed),
    **dict.fromkeys(_RECURRENT, _recurrent),
    **dict.fromkeys((f"{name}_cell" for name in _RECURRENT), _cell),
}
