"""How many items a `for` loop's iterable has, and which variable counts them."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from stepwatch._passive.interpreter import plain
from stepwatch._passive.storage import Unreadable
from stepwatch._source.bounds import objects
from stepwatch._source.bounds.values import Variables

_MOST_CHOICES = 64


@dataclass(frozen=True)
class LoopCounter:
    """A variable that tells which iteration its loop is in."""

    variable: ast.expr
    first: int | None  # None if only its steps are known
    step: int = 1
    choices: tuple[object, ...] = ()  # it takes these values in turn, and is no count

    def index(self, variables: Variables) -> int:
        """Returns the number of iterations before this one, or raises `Unreadable`."""
        if not self.choices:
            return (variables.integer(self.variable) - (self.first or 0)) // self.step
        value = plain(variables.value(self.variable))
        if value not in self.choices:
            raise Unreadable
        return self.choices.index(value)


@dataclass(frozen=True)
class Items:
    count: float | None = None  # infinite if they never end, None if unknown
    counters: tuple[LoopCounter, ...] = ()
    numbers: range | None = None  # the items themselves, if they are a range
    may_be_fewer: bool = False
    are_settings: bool = False  # a list of them, as in a sweep


def items_of(node: ast.expr, target: ast.expr | None, variables: Variables) -> Items:
    """Returns what is known of `for target in node`."""
    try:
        if isinstance(node, ast.Call):
            return _made_by(node, target, variables)
        return _held_by(variables.value(node), target, variables)
    except Unreadable:
        if isinstance(node, ast.List | ast.Tuple) and not _has_star(node.elts):
            return Items(len(node.elts), are_settings=True)
        return Items()


def is_bar(kind: object) -> bool:
    return objects.inherits(kind, "tqdm", "tqdm")


def _held_by(source: Any, target: ast.expr | None, variables: Variables) -> Items:
    kind = objects.name_of(type(source))
    if type(source) is range:
        counters = (LoopCounter(target, source.start, source.step),) if target else ()
        return Items(max(0, -((source.start - source.stop) // source.step)), counters, source)
    if kind == ("stepwatch", "MarkedEpochs"):
        return _held_by(objects.stored(source, "_numbers"), target, variables)
    if kind == ("stepwatch", "TimedLoader"):
        feed = objects.stored(source, "_stepwatch_feed")
        items = _held_by(feed.source, target, variables)
        return _limited(Items(math.inf) if feed.cycle else items, feed.limit)
    if is_bar(type(source)):
        items = _held_by(objects.stored(source, "iterable"), target, variables)
        total = plain(objects.stored(source, "total"))
        return _promised(items, total, plain(vars(source).get("initial", 0)))
    if type(source) is enumerate and (index := _part(target, 0, 2)):
        return Items(None, (LoopCounter(index, None),))
    try:
        are_settings = objects.is_a(source, list, tuple, dict)
        return Items(variables.length(source), _choices(source, target), are_settings=are_settings)
    except Unreadable:
        return Items()


def _choices(source: Any, target: ast.expr | None) -> tuple[LoopCounter, ...]:
    if not (target and objects.is_a(source, list, tuple) and len(source) <= _MOST_CHOICES):
        return ()
    are_plain = all(objects.is_a(one, int, float, str) for one in source)
    are_distinct = are_plain and len(set(source)) == len(source)
    return (LoopCounter(target, 0, choices=tuple(source)),) if are_distinct else ()


def _made_by(call: ast.Call, target: ast.expr | None, variables: Variables) -> Items:
    if _has_star(call.args):
        raise Unreadable
    if isinstance(call.func, ast.Attribute) and call.func.attr in ("items", "keys", "values"):
        owner = variables.value(call.func.value)
        return Items(len(owner), are_settings=True) if type(owner) is dict else Items()
    if isinstance(call.func, ast.Attribute) and call.func.attr == "split":
        return _folds(call.func.value, variables)
    called = variables.value(call.func)
    if read := _bar if is_bar(called) else _READERS.get(objects.name_of(called)):
        return read(_IterableCall(call, target, variables))
    is_class = issubclass(type(called), type)  # of a loader that is made in the header
    return Items(variables.noted_length(called) if is_class else None)


def _folds(splitter: ast.expr, variables: Variables) -> Items:
    """Returns the folds of one of scikit-learn's splitters, which may be made on the spot."""
    made = _IterableCall(splitter, None, variables) if isinstance(splitter, ast.Call) else None
    kind = variables.value(made.node.func) if made else type(variables.value(splitter))
    package, name = objects.name_of(kind)
    if package != "sklearn" or name.startswith("Repeated"):
        return Items()
    if made:
        return Items(made.integer(0, "n_splits"))
    return Items(variables.integer(ast.Attribute(splitter, "n_splits")))


@dataclass(frozen=True)
class _IterableCall:
    node: ast.Call
    target: ast.expr | None
    variables: Variables

    def argument(self, position: int | None, keyword: str = "") -> ast.expr | None:
        if position is not None and position < len(self.node.args):
            return self.node.args[position]
        return next((one.value for one in self.node.keywords if one.arg == keyword), None)

    def integer(self, position: int | None, keyword: str = "", default: Any = None) -> Any:
        node = self.argument(position, keyword)
        is_none = node is None or self.variables.value(node) is None
        return default if node is None or is_none else self.variables.integer(node)

    def inner(self, target: ast.expr | None, keyword: str = "iterable") -> Items:
        source = self.argument(0, keyword)
        return items_of(source, target, self.variables) if source else Items()


def _range(call: _IterableCall) -> Items:
    numbers = [call.variables.integer(one) for one in call.node.args]
    is_named = any(one.arg in ("start", "stop", "step") for one in call.node.keywords)
    if is_named or not 1 <= len(numbers) <= 3 or numbers[2:] == [0]:
        raise Unreadable
    return _held_by(range(*numbers), call.target, call.variables)


def _enumerate(call: _IterableCall) -> Items:
    items = call.inner(_part(call.target, 1, 2))
    if index := _part(call.target, 0, 2):
        return replace(
            items, counters=(LoopCounter(index, call.integer(1, "start", 0)), *items.counters)
        )
    return items


def _zip(call: _IterableCall) -> Items:
    sources = call.node.args
    every = [
        items_of(source, _part(call.target, at, len(sources)), call.variables)
        for at, source in enumerate(sources)
    ]
    count = min((one.count for one in every if one.count is not None), default=None)
    may_be_fewer = any(one.count is None or one.may_be_fewer for one in every)
    counters = tuple(counter for one in every for counter in one.counters)
    count = None if may_be_fewer and count == math.inf else count
    return Items(count, counters, None, may_be_fewer, any(one.are_settings for one in every))


def _product(call: _IterableCall) -> Items:
    counts = [items_of(source, None, call.variables).count or 0 for source in call.node.args]
    return Items() if call.node.keywords else Items(math.prod(counts) or None, are_settings=True)


def _count(call: _IterableCall) -> Items:
    first, step = call.integer(0, "start", 0), call.integer(1, "step", 1)
    return Items(math.inf, (LoopCounter(call.target, first, step),) if call.target and step else ())


def _islice(call: _IterableCall) -> Items:
    is_head = len(call.node.args) == 2
    return _limited(call.inner(call.target), call.integer(1)) if is_head else Items()


def _reordered(call: _IterableCall) -> Items:
    return replace(call.inner(None), numbers=None)


def _bar(call: _IterableCall) -> Items:
    items = call.inner(call.target)
    if items.count not in (None, math.inf):
        return items
    return _promised(items, call.integer(2, "total"), call.integer(None, "initial", 0))


def _steps(call: _IterableCall) -> Items:
    cycle = call.argument(None, "cycle")
    cycles = cycle is not None and call.variables.is_true(cycle)
    items = Items(math.inf) if cycles else call.inner(call.target, "source")
    return _limited(items, call.integer(None, "limit"))


def _epochs(call: _IterableCall) -> Items:
    numbers = range(call.integer(None, "start", 0), call.integer(0, "n", 0))
    return _held_by(numbers, call.target, call.variables)


def _promised(items: Items, total: object, initial: object) -> Items:
    """Takes a progress bar's total for the count, where the iterable itself tells nothing."""
    if items.count in (None, math.inf) and type(total) is int and type(initial) is int:
        return replace(items, count=total - initial, may_be_fewer=items.count == math.inf)
    return items


def _limited(items: Items, limit: int | None) -> Items:
    if limit is None:
        return items
    if items.count is None:
        return replace(items, count=limit, may_be_fewer=True)
    numbers = items.numbers and items.numbers[:limit]
    return replace(items, count=min(items.count, limit), numbers=numbers)


def _part(target: ast.expr | None, at: int, of: int) -> ast.expr | None:
    is_unpacked = isinstance(target, (ast.Tuple, ast.List)) and not _has_star(target.elts)
    parts: list[ast.expr] = getattr(target, "elts", []) if is_unpacked else []
    return parts[at] if len(parts) == of else None


def _has_star(nodes: list[ast.expr]) -> bool:
    return any(isinstance(node, ast.Starred) for node in nodes)


_READERS: dict[tuple[str, str], Callable[[_IterableCall], Items]] = {
    ("builtins", "range"): _range,
    ("builtins", "enumerate"): _enumerate,
    ("builtins", "zip"): _zip,
    ("builtins", "reversed"): _reordered,
    ("builtins", "sorted"): _reordered,
    **dict.fromkeys(
        [("builtins", "iter"), ("builtins", "list"), ("builtins", "tuple")],
        lambda call: call.inner(call.target) if len(call.node.args) == 1 else Items(),
    ),
    ("numpy", "arange"): _range,
    ("itertools", "product"): _product,
    ("itertools", "count"): _count,
    ("itertools", "cycle"): lambda _: Items(math.inf),
    ("itertools", "islice"): _islice,
    **dict.fromkeys([("tqdm", "trange"), ("tqdm", "tnrange"), ("tqdm", "trrange")], _range),
    ("rich", "track"): _bar,
    ("stepwatch", "steps"): _steps,
    ("stepwatch", "epochs"): _epochs,
}
