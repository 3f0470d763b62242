"""The values of simple expressions: names, stored attributes, items, lengths and arithmetic."""

from __future__ import annotations

import ast
import builtins
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

from stepwatch._passive.storage import Unreadable, shape_of
from stepwatch._source.bounds import objects
from stepwatch._source.statements import path_of

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: lambda base, power: base**power if abs(power) <= 64 else math.nan,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
_FUNCTIONS: dict[tuple[str, str], Callable[..., Any]] = {
    **{("builtins", f.__name__): f for f in (min, max, abs, round)},
    ("builtins", "int"): int,
    ("builtins", "float"): float,
    ("builtins", "range"): range,
    ("math", "ceil"): math.ceil,
    ("math", "floor"): math.floor,
}
_OPERATIONS_FAIL = (ArithmeticError, LookupError, TypeError, ValueError)


class Variables:
    """The names that one frame sees. `noted_length` knows the lengths of loaders."""

    def __init__(
        self, scopes: list[Mapping[str, Any]], noted_length: Callable[[object], int | None]
    ) -> None:
        self._scopes, self.noted_length = scopes, noted_length
        self._supposed: dict[str | None, int] = {}

    def supposing(self, path: str, value: int) -> Variables:
        """Returns these variables, with another value for one name or attribute."""
        changed = Variables(self._scopes, self.noted_length)
        changed._supposed = {path: value}
        return changed

    def value(self, node: ast.AST) -> Any:
        """Returns an expression's value, or raises `Unreadable`."""
        is_variable = isinstance(node, ast.Name | ast.Attribute)
        if self._supposed and is_variable and (path := path_of(node)) in self._supposed:
            return self._supposed[path]
        try:
            return self._evaluate(node)
        except _OPERATIONS_FAIL:
            raise Unreadable from None

    def number(self, node: ast.AST) -> Any:
        value = objects.plain(self.value(node))
        if not objects.is_a(value, int, float, bool):
            raise Unreadable
        return value

    def integer(self, node: ast.AST) -> int:
        value = self.number(node)
        if type(value) is not int:
            raise Unreadable
        return value

    def is_true(self, node: ast.AST) -> bool:
        return bool(objects.plain(self.value(node)))

    def length(self, subject: object) -> int:
        noted = self.noted_length(subject)
        return objects.length(subject) if noted is None else noted

    def _evaluate(self, node: ast.AST) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                scopes = (*self._scopes, vars(builtins))
                return next((scope for scope in scopes if name in scope), {})[name]
            case ast.Attribute(owner, name):
                return objects.attribute(self.value(owner), name)
            case ast.Subscript(owner, key):
                return objects.item(self.value(owner), self.value(key))
            case ast.Tuple(items) | ast.List(items):
                return tuple(map(self.value, items))
            case ast.BinOp(left, op, right):
                return _OPERATORS[type(op)](self.number(left), self.number(right))
            case ast.UnaryOp(ast.Not(), operand):
                return not self.is_true(operand)
            case ast.UnaryOp(op, operand):
                return _OPERATORS[type(op)](self.number(operand))
            case ast.BoolOp(op, [*first, last]):
                decides = (one for one in first if self.is_true(one) == isinstance(op, ast.Or))
                return self.value(next(decides, last))
            case ast.IfExp(test, body, orelse):
                return self.value(body if self.is_true(test) else orelse)
            case ast.Compare(left, [ast.Is() | ast.IsNot() as op], [right]):
                return (self.value(left) is self.value(right)) == isinstance(op, ast.Is)
            case ast.Compare(left, ops, rights):
                sides = [objects.plain(self.value(side)) for side in (left, *rights)]
                return all(_OPERATORS[type(op)](*sides[at : at + 2]) for at, op in enumerate(ops))
            case ast.Call(function, arguments, []):
                return self._call(function, arguments)
        raise Unreadable

    def _call(self, function: ast.expr, arguments: list[ast.expr]) -> Any:
        if isinstance(function, ast.Attribute):
            owner, method = self.value(function.value), function.attr
            if method == "size" and (shape := shape_of(owner)) is not None:
                return shape[self.integer(arguments[0])] if arguments else tuple(shape)
            if method == "get" and type(owner) is dict:
                key, *default = map(self.value, arguments)
                return owner.get(objects.plain(key), *default)
        called = self.value(function)
        if called is len:
            return self.length(self.value(arguments[0]))
        name = objects.name_of(called)
        if objects.name_of(type(called)) == ("numpy", "ufunc"):
            name = "math", called.__name__
        return _FUNCTIONS[name](*(objects.plain(self.value(one)) for one in arguments))
