"""Whether the passes of a loop depend on each other, as far as its source shows."""

from __future__ import annotations

import ast
import functools

from stepwatch._source import trees
from stepwatch._source.statements import callee_of, names_in, path_of

_COMPREHENSIONS = (ast.ListComp, ast.GeneratorExp, ast.DictComp)
_TRAINS = ("backward", "step", "zero_grad")


@functools.lru_cache(4096)
def around(file: str, line: int) -> int | None:
    """Returns the first line of the innermost loop around a line, if no pass feeds the next.

    A sum or a list that is only added to feeds nothing. A loop that trains never counts.
    """
    statements = _statements_at(file, line)
    is_simple = statements and not trees.children_of(statements[-1])
    if is_simple and any(isinstance(one, _COMPREHENSIONS) for one in ast.walk(statements[-1])):
        return statements[-1].lineno
    loop = _innermost_loop(statements)
    if loop is None or _carried(loop):
        return None
    calls = (one for one in ast.walk(loop) if isinstance(one, ast.Call))
    return None if any(callee_of(one) in _TRAINS for one in calls) else loop.lineno


@functools.lru_cache(4096)
def sets_an_attribute(file: str, line: int) -> bool:
    """Whether a line keeps something in an object, where a later call may find it."""
    statements = _statements_at(file, line)
    is_simple = statements and not trees.children_of(statements[-1])
    return bool(is_simple) and any("." in path for path in _assigned(statements[-1]))


def feeds_only_its_state(file: str, line: int) -> bool:
    """Whether a statement in a loop gets nothing from the last pass but its own results."""
    statements = _statements_at(file, line)
    if (loop := _innermost_loop(statements)) is None or not isinstance(statements[-1], ast.Assign):
        return False
    own, call = _assigned(statements[-1]), statements[-1].value
    if not (isinstance(call, ast.Call) and call.args):
        return False
    first = (one for one in loop.body if one.lineno < statements[-1].lineno)
    reads = names_in(call.args[0]).union(*map(names_in, first))
    return _carried(loop) <= own and not reads & own


def _statements_at(file: str, line: int) -> list[ast.stmt]:
    return trees.statements_around(tree, line) if (tree := trees.tree_of(file)) else []


def _innermost_loop(statements: list[ast.stmt]) -> ast.For | None:
    for one in reversed(statements):
        if isinstance(one, ast.For):
            return one
        if isinstance(one, ast.While | ast.FunctionDef):
            break
    return None


def _assigned(node: ast.AST) -> set[str]:
    targets = (one for one in ast.walk(node) if isinstance(getattr(one, "ctx", None), ast.Store))
    return {path for one in targets if (path := path_of(one))}


def _carried(loop: ast.For) -> set[str]:
    """Returns the variables that a pass changes, and reads before it has assigned them."""
    changed = set().union(*map(_assigned, loop.body))
    for node in ast.walk(loop):
        if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
            changed.add(path_of(node.value) or "")
        elif isinstance(node, ast.Call) and callee_of(node) == "append":
            changed.add(path_of(getattr(node.func, "value", node.func)) or "")
    fresh, carried = _assigned(loop.target), set[str]()

    def walk(statements: list[ast.stmt]) -> None:
        for one in statements:
            carried.update((_reads(one) & changed) - fresh)
            if children := trees.children_of(one):
                fresh.update(_assigned(one.target) if isinstance(one, ast.For) else ())
                walk(children)
            elif _sum_in(one) is None:
                fresh.update(_assigned(one))

    walk(loop.body)
    return carried


def _sum_in(statement: ast.stmt) -> ast.expr | None:
    """Returns what `total += x`, `total = total + x` or `items.append(x)` adds."""
    match statement:
        case ast.AugAssign(_, ast.Add() | ast.Sub(), added):
            return added
        case ast.Assign([target], ast.BinOp(left, ast.Add() | ast.Sub(), added)):
            return added if path_of(target) and path_of(target) == path_of(left) else None
        case ast.Expr(ast.Call(ast.Attribute(_, "append"), [added])):
            return added
    return None


def _reads(statement: ast.stmt) -> frozenset[str]:
    parts = (getattr(statement, name, None) for name in ("value", "iter", "test"))
    read = _sum_in(statement) or next(filter(None, parts), None)
    is_update = isinstance(statement, ast.AugAssign) and _sum_in(statement) is None
    return (names_in(read) if read else frozenset()) | (
        _assigned(statement) if is_update else set()
    )
