"""Exports to other tools: one module for each kind of target."""

from __future__ import annotations

import importlib
from typing import Any


def need(module: str, package: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(f"this export needs {package}: pip install {package}") from error
