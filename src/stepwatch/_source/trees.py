"""Syntax trees of the job's source files."""

from __future__ import annotations

import ast
import functools
import linecache

from stepwatch._passive.parsing import parse

Scope = ast.Module | ast.FunctionDef | ast.AsyncFunctionDef


@functools.lru_cache(64)
def tree_of(file: str) -> ast.Module | None:
    """Returns the file's tree, or None if it can't be read. A notebook's cell counts as a file."""
    return parse("".join(linecache.getlines(file)))


def statements_around(tree: ast.Module, line: int) -> list[ast.stmt]:
    """Returns the statements that hold a line, outermost first."""
    found: list[ast.stmt] = []
    node: ast.AST = tree
    while inner := next((one for one in children_of(node) if holds(one, line)), None):
        found.append(inner)
        node = inner
    return found


def children_of(node: ast.AST) -> list[ast.stmt]:
    """Returns the statements of all of a node's blocks, in order."""
    found: list[ast.stmt] = []
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            found.append(child)
        elif isinstance(child, (ast.ExceptHandler, ast.match_case)):
            found += child.body
    return found


def holds(statement: ast.stmt, line: int) -> bool:
    return statement.lineno <= line <= (statement.end_lineno or statement.lineno)


@functools.lru_cache(64)
def first_mentions(file: str) -> dict[str, int]:
    """Returns the first line of each variable, attribute, string and keyword that isn't False."""
    found: dict[str, int] = {}
    for node in ast.walk(tree) if (tree := tree_of(file)) else ():
        if isinstance(node, ast.keyword):
            word = None if getattr(node.value, "value", None) is False else node.arg
        else:
            word = getattr(node, "id", None) or getattr(node, "attr", None)
            word = node.value if isinstance(node, ast.Constant) else word  # type: ignore[assignment]
        if isinstance(word, str):
            line = getattr(node, "end_lineno" if isinstance(node, ast.Attribute) else "lineno")
            found[word] = min(line, found.get(word, line))
    return found
