"""A function's statements, each with the variables that it reads and writes."""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterator
from dataclasses import dataclass

from stepwatch._source import trees

Names = frozenset[str]  # such as "batch" or "self.state"

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_LOOPS = (ast.For, ast.While)
_STORES = ("append", "extend", "insert", "appendleft", "fill_", "copy_")


@dataclass(frozen=True, eq=False)
class Statement:
    """A simple statement, or the header of a compound one."""

    node: ast.stmt
    first: int  # line
    last: int
    parents: tuple[ast.stmt, ...]  # within its function, outermost first
    reads: Names
    assigns: Names  # it replaces their values
    extends: Names  # it stores into them, or appends to them
    touches: Names  # it calls a method of theirs for its effect
    calls: tuple[ast.Call, ...]

    @property
    def writes(self) -> Names:
        return self.assigns | self.extends

    @property
    def loops(self) -> list[ast.stmt]:
        return [parent for parent in self.parents if isinstance(parent, _LOOPS)]

    @property
    def conditions(self) -> set[ast.stmt]:
        return {parent for parent in self.parents if isinstance(parent, (ast.If, ast.Match))}


@dataclass(frozen=True, eq=False)
class Body:
    """The statements of one function, or those of a module outside its functions."""

    scope: trees.Scope
    statements: list[Statement]
    parameters: list[str]

    def at(self, line: int) -> Statement | None:
        """Returns the innermost statement that holds a line."""
        return next((one for one in self.statements[::-1] if one.first <= line <= one.last), None)

    @property
    def name(self) -> str:
        return getattr(self.scope, "name", "<module>")


def body_around(tree: ast.Module, line: int) -> Body:
    """Returns the innermost function that holds a line, or else the module."""
    around = trees.statements_around(tree, line)
    functions = [one for one in around if isinstance(one, (ast.FunctionDef, ast.AsyncFunctionDef))]
    return body_of(functions[-1] if functions else tree)


@functools.lru_cache(256)
def body_of(scope: trees.Scope) -> Body:
    parameters = []
    if not isinstance(scope, ast.Module):
        given = scope.args
        every = (*given.posonlyargs, *given.args, given.vararg, *given.kwonlyargs, given.kwarg)
        parameters = [one.arg for one in every if one]
    return Body(scope, list(_flattened(scope, ())), parameters)


@functools.lru_cache(64)
def functions_in(tree: ast.Module) -> list[Body]:
    return [body_of(node) for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]


def _flattened(node: ast.AST, parents: tuple[ast.stmt, ...]) -> Iterator[Statement]:
    for child in trees.children_of(node):
        if not isinstance(child, _DEFINITIONS):
            yield _statement(child, parents)
            yield from _flattened(child, (*parents, child))


def _statement(node: ast.stmt, parents: tuple[ast.stmt, ...]) -> Statement:
    own = [
        part
        for part in ast.iter_child_nodes(node)
        if not isinstance(part, (ast.stmt, ast.ExceptHandler, ast.match_case))
    ]
    inner = [one for part in own for one in ast.walk(part)]
    stored = [one for one in inner if isinstance(getattr(one, "ctx", None), ast.Store)]
    comprehended = {
        name.id
        for one in inner
        if isinstance(one, ast.comprehension)
        for name in ast.walk(one.target)
        if isinstance(name, ast.Name)
    }
    assigns = {path for one in stored if not _is_item(one) and (path := path_of(one))}
    extends = {path for one in stored if _is_item(one) and (path := path_of(one))}
    reads, touches = set[str]().union(*map(names_in, own)), set[str]()
    if isinstance(node, ast.AugAssign):
        reads |= assigns
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        method = node.value.func
        if isinstance(method, ast.Attribute) and (owner := path_of(method.value)):
            (extends if method.attr in _STORES else touches).add(owner)
    ends = (getattr(one, "end_lineno", None) or node.lineno for one in inner)
    last = max(ends, default=node.lineno) if trees.children_of(node) else node.end_lineno
    return Statement(
        node=node,
        first=node.lineno,
        last=last or node.lineno,
        # A loop's header runs again in each round.
        parents=(*parents, node) if isinstance(node, _LOOPS) else parents,
        reads=frozenset(reads - comprehended),
        assigns=frozenset(assigns - comprehended),
        extends=frozenset(extends),
        touches=frozenset(touches),
        calls=tuple(one for one in inner if isinstance(one, ast.Call)),
    )


def _is_item(node: ast.AST) -> bool:
    return isinstance(node, ast.Subscript)


def path_of(node: ast.AST) -> str | None:
    """Returns "a.b" for `a.b` or `a.b[i]`, and None for anything but a variable."""
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Subscript):
        return path_of(node.value)
    if isinstance(node, ast.Attribute) and (owner := path_of(node.value)):
        return f"{owner}.{node.attr}"
    return None


def names_in(node: ast.AST) -> Names:
    """Returns the variables that an expression reads. A method's owner is one; a function isn't."""
    if isinstance(node, (ast.Name, ast.Attribute)) and (path := path_of(node)):
        return frozenset([path] if isinstance(node.ctx, ast.Load) else [])
    parts = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Call) and isinstance(node.func, (ast.Name, ast.Attribute)):
        parts = [*([node.func.value] if isinstance(node.func, ast.Attribute) else []), *parts[1:]]
    return frozenset().union(*map(names_in, parts))


def overlap(some: Names | set[str], others: Names | set[str]) -> bool:
    """Whether a variable is in both, or is a part of one that is."""
    return any(
        one == other or one.startswith(other + ".") or other.startswith(one + ".")
        for one in some
        for other in others
    )


def callee_of(call: ast.Call) -> str | None:
    """Returns the last part of the called name."""
    return getattr(call.func, "attr", None) or getattr(call.func, "id", None)
