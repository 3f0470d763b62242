"""Exports to other tools: one module for each kind of target."""

from __future__ import annotations

import importlib
from typing import Any

# As "module:name", so that listing them imports nothing. A file also has its default name.
FILES = {
    "perfetto": ("perfetto:to_perfetto", "trace.json"),
    "csv": ("data_frames:to_csv", "steps.csv"),
    "parquet": ("data_frames:to_parquet", "steps.parquet"),
}
TRACKERS = {
    "tensorboard": "tensorboard:TensorBoard",
    "mlflow": "mlflow:MLflow",
    "wandb": "wandb:WeightsAndBiases",
}
WITH_A_SERVER = {"mlflow": "MLFLOW_RUN_ID", "wandb": "WANDB_RUN_ID"}  # and what names a run there


def find(listed: str) -> Any:
    module, _, name = listed.partition(":")
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)


def need(module: str, package: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(f"this export needs {package}: pip install {package}") from error
