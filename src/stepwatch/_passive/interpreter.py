"""Works out what a simple function of the job's would return, from its source.

It follows assignments, branches, arithmetic, attributes, lengths and calls of other such functions.
Nothing is run or stored, so the function's effects don't happen. Anything else raises `Unreadable`.
"""

from __future__ import annotations

import ast
import builtins
import collections
import functools
import inspect
import linecache
import math
import operator
import sys
from types import CodeType, FunctionType, MethodType
from typing import Any

from stepwatch._passive import storage
from stepwatch._passive.parsing import parse
from stepwatch._passive.storage import MISSING, Computed, Unreadable

Scope = collections.ChainMap[str, Any]

_SELF = "<self>"  # under which a scope holds the first argument, for `super()`
MOST_EXPRESSIONS, _DEEPEST_CALL = 5000, 20
_CONTAINERS: tuple[Any, ...] = (list, tuple, range, dict, set, frozenset, str, collections.deque)
_OPERATORS: dict[type, Any] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Mod: operator.mod,
    ast.Div: operator.truediv, ast.FloorDiv: operator.floordiv, ast.USub: operator.neg,
    ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le,
    ast.Gt: operator.gt, ast.GtE: operator.ge, ast.UAdd: operator.pos,
    ast.Pow: lambda base, power: base**power if abs(power) <= 64 else math.nan,
}  # fmt: skip
_ARITHMETIC = (int, float, range, min, max, sum, abs, round, math.ceil, math.floor)


class Interpreter:
    """Answers one question, within a budget of expressions."""

    def __init__(self) -> None:
        self._budget, self._depth = MOST_EXPRESSIONS, 0
        self._assigned: dict[tuple[int, str], Any] = {}  # attributes, by their owner's `id`

    def length(self, subject: Any) -> int:
        """Returns `len(subject)`."""
        method, definer = storage.member(type(subject), "__len__")
        try:
            if any(definer is kind for kind in _CONTAINERS):
                return int(method(subject))
            if storage.is_tensor(subject):
                return operator.index(plain(self.attribute(subject, "shape")[0]))
            return operator.index(plain(self.call(self.attribute(subject, "__len__"))))
        except Exception:
            if (noted := storage.noted_length(subject)) is None:
                raise
            return noted

    def attribute(self, owner: Any, name: str) -> Any:
        """Returns `owner.name`, or raises `AttributeError` as Python would."""
        if (id(owner), name) in self._assigned:
            return self._assigned[id(owner), name]
        if name == "size" and storage.is_tensor(owner):
            shape = self.attribute(owner, "shape")
            return _Known(lambda axis=None: shape if axis is None else shape[axis])
        value = storage.look_up(owner, name)
        if value is MISSING:
            raise AttributeError(name)
        if name == "__len__" and storage.is_of_an_array(owner, name):
            return _Known(value)
        return self.call(value.function, *value.arguments) if type(value) is Computed else value

    def call(self, function: Any, *arguments: Any) -> Any:
        """Returns `function(*arguments)`."""
        if type(function) is MethodType:
            return self.call(function.__func__, function.__self__, *arguments)
        if type(function) is _Known:
            return function.function(*map(plain, arguments))
        if type(function) is FunctionType:
            return self._follow(function, arguments)
        if function is len:
            return self.length(*arguments)
        if function is hasattr and plain(arguments[1]).startswith("__"):
            return storage.member(type(arguments[0]), arguments[1])[0] is not MISSING
        if function is getattr or function is hasattr:
            try:
                found = self.attribute(arguments[0], plain(arguments[1]))
            except AttributeError:
                if function is getattr and len(arguments) < 3:
                    raise
                return function is getattr and arguments[2]
            return function is hasattr or found
        if function is isinstance:
            kinds = arguments[1] if type(arguments[1]) is tuple else arguments[1:]
            if any(type.__subclasscheck__(one, type(arguments[0])) for one in kinds):
                return True
            if all(type(one) is type for one in kinds):  # else it may be a virtual subclass
                return False
        numpy = vars(sys.modules["numpy"]) if "numpy" in sys.modules else {}
        if any(function is one for one in (*_ARITHMETIC, *map(numpy.get, ("ceil", "floor")))):
            given = [[*map(plain, one)] if type(one) is list else plain(one) for one in arguments]
            return function(*given)
        raise Unreadable

    def _follow(self, function: FunctionType, arguments: tuple[Any, ...]) -> Any:
        code, body = function.__code__, _body_of(function.__code__)
        if body is None or len(arguments) != code.co_argcount or self._depth >= _DEEPEST_CALL:
            raise Unreadable
        own = dict(zip(code.co_varnames, arguments, strict=False))
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        own |= {name: cell.cell_contents for name, cell in cells}
        own[_SELF] = arguments[0] if arguments else None
        scope = collections.ChainMap(own, function.__globals__, vars(builtins))
        self._depth += 1
        try:
            result = self._run(body, scope)
        finally:
            self._depth -= 1
        return None if result is MISSING else result

    def _run(self, block: list[ast.stmt], scope: Scope) -> Any:
        """Returns what the block returns, or `MISSING` if it runs to its end."""
        for statement in block:
            result = MISSING
            match statement:
                case ast.Return(value=ast.expr() as value):
                    return self._value(value, scope)
                case ast.If(test=test, body=body, orelse=orelse):
                    result = self._run(body if self._is_true(test, scope) else orelse, scope)
                case ast.Try(body=body, orelse=[], finalbody=[]):
                    result = self._run(body, scope)
                case ast.Assign(targets=targets, value=value):
                    self._assign(targets, self._value(value, scope), scope)
                case ast.AnnAssign(target=target, value=ast.expr() as value):
                    self._assign([target], self._value(value, scope), scope)
                case ast.AugAssign(target=target, op=op, value=value):
                    self._assign([target], self._value(ast.BinOp(target, op, value), scope), scope)
                case ast.ImportFrom(module="math", names=names):
                    scope.update({one.asname or one.name: vars(math)[one.name] for one in names})
                case ast.Raise(exc=ast.Call(func=ast.Name(id="AttributeError"))):
                    raise AttributeError
                case ast.Expr(value=ast.Constant()) | ast.Assert() | ast.Pass():
                    pass
                case _:
                    raise Unreadable
            if result is not MISSING:
                return result
        return MISSING

    def _assign(self, targets: list[ast.expr], value: Any, scope: Scope) -> None:
        for target in targets:
            match target:
                case ast.Name(id=name):
                    scope[name] = value
                case ast.Attribute(value=owner, attr=name):
                    self._assigned[id(self._value(owner, scope)), name] = value
                case _:
                    raise Unreadable

    def _is_true(self, node: ast.expr, scope: Scope) -> bool:
        value = self._value(node, scope)
        return bool(len(value) if _is_built_in(value) else plain(value))

    def _value(self, node: ast.expr, scope: Scope) -> Any:
        self._budget -= 1
        if self._budget < 0:
            raise Unreadable
        value_of = functools.partial(self._value, scope=scope)
        match node:
            case ast.Constant(value=constant):
                return constant
            case ast.Name(id=name):
                return scope[name]
            case ast.Attribute(value=ast.Call(func=ast.Name(id="super"), args=[]), attr=name):
                classes = storage.classes_of(type(scope[_SELF]))
                later = classes[[id(one) for one in classes].index(id(scope["__class__"])) + 1 :]
                method = next(vars(one)[name] for one in later if name in vars(one))
                return MethodType(method, scope[_SELF])
            case ast.Attribute(value=owner, attr=name):
                return self.attribute(value_of(owner), name)
            case ast.Subscript(value=owner, slice=key):
                if _is_built_in(container := value_of(owner)):
                    return container[plain(value_of(key))]
            case ast.Call(ast.Attribute(ast.Name() | ast.Attribute() as owner, "__len__"), []):
                return self.length(value_of(owner))
            case ast.Call(func=function, args=arguments, keywords=[]):
                return self.call(value_of(function), *map(value_of, arguments))
            case ast.IfExp(test=test, body=body, orelse=orelse):
                return value_of(body if self._is_true(test, scope) else orelse)
            case ast.BoolOp(op=op, values=[*first, last]):
                is_or = type(op) is ast.Or
                decides = (one for one in first if self._is_true(one, scope) == is_or)
                return value_of(next(decides, last))
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return not self._is_true(operand, scope)
            case ast.UnaryOp(op=op, operand=operand):
                return _OPERATORS[type(op)](plain(value_of(operand)))
            case ast.Compare(left=left, ops=[ast.Is() | ast.IsNot() as op], comparators=[right]):
                return (value_of(left) is value_of(right)) == (type(op) is ast.Is)
            case ast.Compare(left=left, ops=[ast.In() | ast.NotIn() as op], comparators=[right]):
                if type(keys := value_of(right)) is dict:
                    return (plain(value_of(left)) in keys) == (type(op) is ast.In)
            case ast.BinOp(left, op, right):
                return _OPERATORS[type(op)](plain(value_of(left)), plain(value_of(right)))
            case ast.Compare(left, ops, rights):
                sides = [plain(value_of(side)) for side in (left, *rights)]
                return all(_OPERATORS[type(op)](*sides[at : at + 2]) for at, op in enumerate(ops))
            case ast.Tuple(elts=parts) | ast.List(elts=parts):
                return tuple(map(value_of, parts))
            case ast.GeneratorExp(element, [loop]) | ast.ListComp(element, [loop]):
                items = value_of(loop.iter)
                if _is_built_in(items) and type(loop.target) is ast.Name and not loop.ifs:
                    name = loop.target.id
                    return [self._value(element, scope.new_child({name: one})) for one in items]
        raise Unreadable


class _Known:
    """A library's function that only reads a stored size."""

    def __init__(self, function: Any) -> None:
        self.function = function


def _is_built_in(value: object) -> bool:
    """Whether it is a container that is indexed and walked by Python's own code."""
    is_a_size = type(value) is getattr(sys.modules.get("torch"), "Size", None)
    return is_a_size or any(type(value) is kind for kind in _CONTAINERS)


def plain(value: Any) -> Any:
    """Returns a number, a string or None, as one on which operators run only Python's own code."""
    numpy = sys.modules.get("numpy")
    if numpy and issubclass(type(value), (numpy.number, numpy.bool_)):
        return numpy.generic.item(value)
    if not storage.is_plain(value):
        raise Unreadable
    return value


def _body_of(code: CodeType) -> list[ast.stmt] | None:
    return _body_at(code.co_filename, code.co_firstlineno, code)


@functools.lru_cache(256)
def _body_at(file: str, line: int, code: CodeType) -> list[ast.stmt] | None:
    """Returns a function's statements, or None if its source is gone or is no longer its own."""
    try:
        text = "".join(inspect.getblock(linecache.getlines(file)[line - 1 :]))
    except Exception:
        return None
    if (tree := parse("if 1:\n" * text[:1].isspace() + text)) is None:
        return None
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and node.attr.startswith("__"):  # it may be mangled
            node.attr = next((name for name in code.co_names if name.endswith(node.attr)), "")
    found = next((one for one in ast.walk(tree) if isinstance(one, ast.FunctionDef)), None)
    is_a_generator = code.co_flags & inspect.CO_GENERATOR
    return found.body if found and found.name == code.co_name and not is_a_generator else None
