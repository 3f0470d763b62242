"""Finds the script's variables that keep growing, from their lengths and their latest items."""

from __future__ import annotations

import ast
import collections
import functools
import itertools
import math
import os
import sys
from collections.abc import Iterator
from types import FrameType, ModuleType
from typing import Any

from stepwatch._passive import attribute, shape_of, storage
from stepwatch._recorder import loaders, stacks
from stepwatch._runfile.notes import Holder, Holders
from stepwatch._source import trees
from stepwatch._source.statements import path_of

_CONTAINERS: tuple[Any, ...] = (list, dict, collections.deque, set)
_ADDING = ("append", "extend", "add", "appendleft", "insert", "setdefault", "update")
_MOST_VARIABLES, _MOST_PARTS, _DEEPEST = 2000, 16, 3
_KINDS = ("objects", "bytes", "arrays", "tensors", "graphs")  # the most telling last


def callers(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def frames_of(error: BaseException) -> Iterator[FrameType]:
    entry = error.__traceback__
    while entry is not None:
        yield entry.tb_frame
        entry = entry.tb_next


def growing(frames: Iterator[FrameType], lengths: dict[str, int]) -> Holders:
    """Returns those that are longer than in `lengths`, which it brings up to date.

    What holds autograd's graphs counts at first sight.
    """
    own = [one for one in frames if stacks.kind_of((one.f_code, 0, one.f_globals)) == stacks.USERS]
    files, found = list(dict.fromkeys(one.f_code.co_filename for one in own)), Holders()
    for name, value, file in itertools.islice(_variables(own), _MOST_VARIABLES):
        base = next((kind for kind in _CONTAINERS if issubclass(type(value), kind)), None)
        sources = [file, *files] if file else files
        if base is None:
            if _has_a_graph(value) and (where := _adding_line(name, sources, by_sum=True)):
                found[name] = Holder(where=where, holds="graphs", items=1)
            continue
        before, lengths[name] = lengths.get(name), (length := base.__len__(value))
        if length > (before or 1):
            holds, size = _contents(_latest(value, base))
            if (before is not None or holds == "graphs") and (where := _adding_line(name, sources)):
                found[name] = Holder(where=where, holds=holds, items=length, bytes=size * length)
    return found


def _variables(frames: list[FrameType]) -> Iterator[tuple[str, Any, str | None]]:
    """Yields the frames' variables and what they store, with the file of the owner's class."""
    scopes = {id(one.f_globals): one.f_globals for one in frames}
    named = [*map(stacks.variables_of, frames), *scopes.values()]
    held = {id(value) for scope in named for value in list(scope.values())}
    for scope in (
        *named,
        *({"dataset": one} for one in loaders.data_sets() if id(one) not in held),
    ):
        for name, value in list(scope.items()):
            if name.startswith("__") or issubclass(type(value), (type, ModuleType)):
                continue
            yield name, value, None
            parts = value if type(value) is dict else storage.instance_dict(value)
            if parts is value or not stacks.is_a_librarys(type(value)):
                module = sys.modules.get(str(attribute(type(value), "__module__")))
                file = attribute(module, "__file__")
                for key, part in list(itertools.islice(dict.items(parts), 4 * _MOST_PARTS)):
                    if type(key) is str and issubclass(type(part), _CONTAINERS):
                        yield f"{name}[{key}]" if parts is value else f"{name}.{key}", part, file


def _latest(container: Any, base: Any) -> Any:
    if base is dict:
        return next(reversed(dict.values(container)))
    return next(set.__iter__(container) if base is set else base.__reversed__(container))


def _has_a_graph(value: Any) -> bool:
    if not storage.is_tensor(value):
        return False
    torch = sys.modules["torch"]
    with torch._C.DisableTorchFunction():
        return torch.Tensor.grad_fn.__get__(value) is not None


def _contents(item: Any, depth: int = 0) -> tuple[str, int]:
    """Returns an item's kind and its bytes."""
    if (shape := shape_of(item)) is not None and all(type(one) is int for one in shape):
        is_tensor, each = storage.is_tensor(item), getattr(attribute(item, "dtype"), "itemsize", 4)
        kind = "graphs" if _has_a_graph(item) else "tensors" if is_tensor else "arrays"
        return kind, math.prod(shape) * (each if type(each) is int else 4)
    if type(item) in (bytes, bytearray, str):
        return "bytes", len(item)
    parts = storage.dict_of(item) or storage.instance_dict(item)
    values = item if type(item) in (list, tuple) else list(parts.values())
    inner = [_contents(one, depth + 1) for one in values[: _MOST_PARTS * (depth < _DEEPEST)]]
    size = sum(one[1] for one in inner) * len(values) // max(1, len(inner))
    return max((one[0] for one in inner), key=_KINDS.index, default="objects"), size + 32


def _adding_line(name: str, files: list[str], *, by_sum: bool = False) -> str | None:
    """Returns the first line that adds to a variable, which a method may know as `self`'s."""
    for file in files:
        for path, line, is_a_sum in _additions(file):
            is_own = path == name.partition("[")[0] or (
                "." in name and path == f"self.{name.partition('.')[2]}"
            )
            if is_own and is_a_sum >= by_sum:
                return f"{os.path.basename(file)}:{line}"
    return None


@functools.lru_cache(64)
def _additions(file: str) -> list[tuple[str | None, int, bool]]:
    found = []
    for node in ast.walk(tree) if (tree := trees.tree_of(file)) else ():
        match node:
            case ast.Call(ast.Attribute(owner, method)) if method in _ADDING:
                owner = owner.value if isinstance(owner, ast.Subscript) else owner
                found.append((path_of(owner), node.lineno, False))
            case ast.Subscript(owner, _, ast.Store()):
                found.append((path_of(owner), node.lineno, False))
            case ast.AugAssign(target, ast.Add()):
                found.append((path_of(target), node.lineno, True))
    return found
