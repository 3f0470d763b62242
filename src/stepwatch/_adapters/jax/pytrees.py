"""The arrays in a nest of containers: their shapes, and short ways to reach one.

JAX's own walk would call the flatteners of the job's classes, so this one reads what they store.
"""

from __future__ import annotations

import math
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax

from stepwatch._passive import attribute, fields_of, fingerprint, shape_of

Shape = tuple[int, ...]
Shapes = tuple[Shape, ...]
Getter = Callable[[Any], Any]  # from a tree to one of its leaves
Reference = Callable[[], Any]  # gives None once the array is gone
Path = tuple[tuple[Callable[[Any, Any], Any], Any], ...]  # each step: a way to index, and a key


def _leaves(tree: Any, path: Path = (), around: tuple[int, ...] = ()) -> Iterator[tuple[Path, Any]]:
    kind = type(tree)
    parts: Iterable[tuple[Any, Any]]
    get: Callable[[Any, Any], Any]
    if issubclass(kind, (tuple, list)):
        base: Any = tuple if issubclass(kind, tuple) else list
        get, parts = base.__getitem__, enumerate(base.__iter__(tree))
    elif issubclass(kind, dict):
        get, parts = dict.__getitem__, dict.items(tree)
        if all(type(key) is str for key, _ in parts):  # as JAX orders what it returns
            parts = sorted(parts)
    elif jax.tree_util.all_leaves([tree]):
        yield path, tree
        return
    else:
        get, parts = attribute, fields_of(tree).items()
    if id(tree) not in around:
        around = (*around, id(tree))
        for key, part in parts:
            yield from _leaves(part, (*path, (get, key)), around)


def arrays_in(tree: Any) -> list[Any]:
    return [leaf for _, leaf in _leaves(tree) if shape_of(leaf) is not None]


def structure_of(tree: Any) -> object:
    """Returns plain data that is equal for trees which differ only in their arrays and numbers."""
    fixed = (leaf for _, leaf in _leaves(tree) if shape_of(leaf) is None)
    return [fingerprint(one) for one in fixed if not issubclass(type(one), (int, float))]


def shapes_in(tree: Any) -> Shapes:
    """Returns the arrays' shapes, sorted. Parameters are recognised by these."""
    return tuple(sorted(array.shape for array in arrays_in(tree)))


def copies_in(arrays: Iterable[Any], shapes: Shapes) -> int:
    """Returns how many times some arrays hold all of `shapes`."""
    held = Counter(array.shape for array in arrays)
    return min((held[shape] // count for shape, count in Counter(shapes).items()), default=0)


def largest(shapes: Shapes) -> Shape:
    return max(shapes, key=math.prod)


def is_key(array: Any) -> bool:
    """Whether an array holds random keys, typed or raw."""
    kind = str(getattr(array, "dtype", ""))
    return kind.startswith("key") or (kind == "uint32" and array.shape[-1:] == (2,))


def getter_of(tree: Any, leaf: Any) -> Getter:
    """Returns a function that finds the leaf at the same place in a like tree."""
    path = next(path for path, one in _leaves(tree) if one is leaf)

    def walk(part: Any) -> Any:
        for get, key in path:
            part = get(part, key)
        return part

    return walk


def getter_of_result(given: Any, outputs: Any) -> Getter:
    """Returns a getter of a small output, and if possible of one that no later call is donated."""
    old = {id(array) for array in arrays_in(given)}
    ranked = []
    for part in outputs if type(outputs) is tuple else (outputs,):
        arrays = arrays_in(part)
        weight = sum(math.prod(array.shape) for array in arrays)
        new = [one for one in arrays if id(one) not in old and not is_key(one)]
        ranked += [((weight, math.prod(one.shape)), one) for one in new]
    if not ranked:
        return lambda _: None
    return getter_of(outputs, min(ranked, key=lambda one: one[0])[1])


def leaf_at(getter: Getter | None, tree: Any) -> Any:
    """Returns None if there is no getter, or the tree is not like the one that it was made for."""
    try:
        return None if getter is None else getter(tree)
    except Exception:  # it has other containers, or other keys
        return None


def reference_to(array: Any) -> Reference:
    """Returns a reference that keeps no array alive."""
    try:
        return weakref.ref(array)
    except TypeError:
        return gone


def gone() -> None:
    return None
