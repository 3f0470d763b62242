"""The values of simple expressions: names, stored attributes, items, lengths and arithmetic."""

from __future__ import annotations

import ast
import builtins
from collections import ChainMap
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

from stepwatch._passive.interpreter import MOST_EXPRESSIONS, Interpreter, Scope, plain
from stepwatch._passive.storage import Unreadable, is_tensor
from stepwatch._source.bounds import objects
from stepwatch._source.statements import path_of


class Variables(Interpreter):
    """The names that one frame sees. `noted_length` knows the lengths of loaders.

    It follows no property or function, since the loop's source wouldn't show when those change.
    """

    def __init__(
        self, scopes: list[dict[str, Any]], noted_length: Callable[[object], int | None]
    ) -> None:
        super().__init__()
        self._scopes, self.noted_length = scopes, noted_length
        self._supposed: dict[str | None, int] = {}

    def supposing(self, path: str, value: int) -> Variables:
        """Returns these variables, with another value for one name or attribute."""
        changed = Variables(self._scopes, self.noted_length)
        changed._supposed = {path: value}
        return changed

    def value(self, node: ast.expr) -> Any:
        """Returns an expression's value, or raises `Unreadable`."""
        self._budget = MOST_EXPRESSIONS
        try:
            return self._value(node, ChainMap(*self._scopes, vars(builtins)))
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
            raise Unreadable from None

    def number(self, node: ast.expr) -> Any:
        if not objects.is_a(value := plain(self.value(node)), int, float, bool):
            raise Unreadable
        return value

    def integer(self, node: ast.expr) -> int:
        if type(value := self.number(node)) is not int:
            raise Unreadable
        return value

    def is_true(self, node: ast.expr) -> bool:
        return bool(plain(self.value(node)))

    def length(self, subject: object) -> int:
        noted = self.noted_length(subject)
        return objects.length(subject) if noted is None else noted

    def attribute(self, owner: Any, name: str) -> Any:
        if name == "size" and is_tensor(owner):
            return super().attribute(owner, name)
        return objects.attribute(owner, name)

    def call(self, function: Any, *arguments: Any) -> Any:
        if objects.is_a(function, FunctionType, MethodType):
            raise Unreadable
        return super().call(function, *arguments)

    def _value(self, node: ast.expr, scope: Scope) -> Any:
        match node:
            case ast.Name() | ast.Attribute() if self._supposed and path_of(node) in self._supposed:
                return self._supposed[path_of(node)]
            case ast.GeneratorExp() | ast.ListComp():
                raise Unreadable
            case ast.Subscript(owner, key):
                return objects.item(self._value(owner, scope), self._value(key, scope))
            case ast.Call(ast.Attribute(owner, "get"), [key, *default], []):
                if type(mapping := self._value(owner, scope)) is dict:
                    fallback = [self._value(one, scope) for one in default]
                    return mapping.get(plain(self._value(key, scope)), *fallback)
        return super()._value(node, scope)
