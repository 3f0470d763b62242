"""TensorBoard, MLflow and Weights & Biases. Each only adds files to a local folder."""

from __future__ import annotations

import contextlib
import glob
import os
import pathlib
import shutil
from collections.abc import Iterable, Iterator
from typing import Protocol

from stepwatch._views.exports import need
from stepwatch._views.exports.scalars import Point

_MLFLOW_BATCH = 1000


class Tracker(Protocol):
    def __init__(self, folder: str, name: str) -> None: ...

    def write(self, points: Iterable[Point]) -> None: ...

    def close(self) -> None: ...

    def discard(self) -> None:
        """Removes what this export wrote."""


class TensorBoard:
    def __init__(self, folder: str, name: str) -> None:
        writer = need("tensorboardX", "tensorboardX").SummaryWriter
        self._folder, self._suffix = folder, f".{os.urandom(4).hex()}"
        self._writer = writer(folder, filename_suffix=self._suffix)

    def write(self, points: Iterable[Point]) -> None:
        for point in points:
            for tag, value in point.values.items():
                self._writer.add_scalar(tag, value, point.step, point.unix_time)
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()

    def discard(self) -> None:
        for path in glob.glob(os.path.join(glob.escape(self._folder), f"*{self._suffix}")):
            os.remove(path)


class MLflow:
    def __init__(self, folder: str, name: str) -> None:
        # MLflow keeps its store of plain files behind this switch. Its others need a database.
        switches = {"MLFLOW_ALLOW_FILE_STORE": "true", "MLFLOW_DISABLE_TELEMETRY": "true"}
        with _environment(switches):
            mlflow = need("mlflow", "mlflow-skinny")
            self._metric = mlflow.entities.Metric
            self._client = client = mlflow.MlflowClient(pathlib.Path(folder).as_uri())
            found = client.get_experiment_by_name("stepwatch")
            experiment = found.experiment_id if found else client.create_experiment("stepwatch")
            self._run = client.create_run(experiment, run_name=name).info.run_id
        self._own_folder = os.path.join(folder, experiment, self._run)

    def write(self, points: Iterable[Point]) -> None:
        metrics = [
            self._metric(tag, value, round(point.unix_time * 1e3), point.step)
            for point in points
            for tag, value in point.values.items()
        ]
        for first in range(0, len(metrics), _MLFLOW_BATCH):
            self._client.log_batch(self._run, metrics[first : first + _MLFLOW_BATCH])

    def close(self) -> None:
        self._client.set_terminated(self._run)

    def discard(self) -> None:
        shutil.rmtree(self._own_folder)


class WeightsAndBiases:
    def __init__(self, folder: str, name: str) -> None:
        with _environment({"WANDB_ERROR_REPORTING": "false"}):
            wandb = need("wandb", "wandb")
            os.makedirs(folder, exist_ok=True)
            # What it would note of this process says nothing about the job.
            settings = wandb.Settings(
                console="off", silent=True, disable_git=True, x_disable_stats=True,
                x_disable_meta=True, x_save_requirements=False,
            )  # fmt: skip
            self._run = wandb.init(
                dir=folder, name=name, project="stepwatch", mode="offline", reinit="create_new",
                id=os.urandom(4).hex(), settings=settings,
            )  # fmt: skip
        self._own_folder = os.path.dirname(self._run.dir)

    def write(self, points: Iterable[Point]) -> None:
        for point in points:
            self._run.log(point.values, step=point.step, commit=True)

    def close(self) -> None:
        self._run.finish()

    def discard(self) -> None:
        shutil.rmtree(self._own_folder)


@contextlib.contextmanager
def _environment(defaults: dict[str, str]) -> Iterator[None]:
    added = {name: value for name, value in defaults.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)
