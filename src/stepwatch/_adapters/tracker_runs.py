"""Notes which run the job opens in MLflow or W&B, so that `export --join` can add to it."""

from __future__ import annotations

from typing import Any

from stepwatch._adapters.patches import Patches
from stepwatch._adapters.stand_ins import Advised
from stepwatch._recorder import session
from stepwatch._runfile.notes import Trackers


def attach_mlflow(patches: Patches, mlflow: Any) -> None:
    def on_run(*_: Any, **__: Any) -> Advised:
        run = yield
        session.note(Trackers(mlflow={"id": str(run.info.run_id)}))

    patches.advise(mlflow, "start_run", on_run, None)  # which may resume one
    patches.advise(mlflow, "MlflowClient.create_run", on_run, None)  # as trainers' loggers do


def attach_wandb(patches: Patches, wandb: Any) -> None:
    def on_init(*_: Any, **__: Any) -> Advised:
        run = yield
        if (mode := run.settings.mode) != "disabled":
            found = {"id": run.id, "project": run.project, "entity": run.entity, "mode": mode}
            session.note(Trackers(wandb={key: str(one) for key, one in found.items() if one}))

    patches.advise(wandb, "init", on_init, None)
