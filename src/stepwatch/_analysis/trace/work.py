"""The arithmetic and the memory traffic of one call of an operator, from its inputs' shapes."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

Shape = tuple[int, ...]

_TYPES = {
    "float": ("float32", 4),
    "double": ("float64", 8),
    "c10::Half": ("float16", 2),
    "c10::BFloat16": ("bfloat16", 2),
    "long int": ("", 8),
    "int": ("", 4),
    "bool": ("", 1),
    "TensorList": ("", 4),
}


class Work(NamedTuple):
    flops: float  # of a product; other operators count as none
    traffic: float  # bytes: each input is read, and an output like the largest is written
    precision: str
    shapes: tuple[Shape, ...]


def of_call(name: str, dims: Sequence[Any], types: Sequence[str], values: Sequence[str]) -> Work:
    shapes, sizes = [], []
    for given, kind in zip(dims, types, strict=False):
        for shape in given if given and isinstance(given[0], list) else [given]:
            shapes.append(tuple(shape))
            sizes.append(math.prod(shape) * _TYPES.get(kind, ("", 0))[1])
    try:
        flops = _flops(name.removeprefix("aten::"), shapes, values)
    except (IndexError, ValueError, TypeError):  # a trace may leave out some of the inputs
        flops = 0
    precision = next(filter(None, (_TYPES.get(kind, ("",))[0] for kind in types)), "")
    written = sum(sizes) if name in ("aten::cat", "aten::stack") else max(sizes, default=0)
    return Work(flops, sum(sizes) + written, precision, tuple(shapes))


def _flops(name: str, shapes: list[Shape], values: Sequence[str]) -> float:
    if name in ("mm", "bmm", "addmm", "baddbmm", "addmm_"):
        left, right = shapes[1:3] if "add" in name else shapes[:2]
        return 2 * math.prod(left) * right[-1]
    if name == "convolution":
        (batch, _, *sides), weight = shapes[:2]
        if values[6] != "True":  # a transposed one goes by its input's positions
            steps = zip(sides, weight[2:], *map(json.loads, values[3:6]), strict=False)
            sides = [(n + 2 * pad - gap * (k - 1) - 1) // by + 1 for n, k, by, pad, gap in steps]
        return 2 * batch * math.prod(sides) * math.prod(weight)
    if name == "convolution_backward":
        positions = shapes[values[7] == "True"]
        wanted = values[10].split(",")[:2]
        each = 2 * positions[0] * math.prod(positions[2:]) * math.prod(shapes[2])
        return each * sum("True" in one for one in wanted)
    if name.startswith("mkldnn_rnn_layer"):  # one layer and direction of an LSTM on a CPU
        each = 2 * math.prod(shapes[0][:-1]) * (math.prod(shapes[1]) + math.prod(shapes[2]))
        return each * (1 + name.endswith("backward"))
    if name.startswith("_scaled_dot_product") and not name.endswith("math"):
        is_backward = name.endswith("backward")
        query, key = shapes[is_backward:][:2]
        return (8 if is_backward else 4) * math.prod(query) * key[-2]
    return 0
