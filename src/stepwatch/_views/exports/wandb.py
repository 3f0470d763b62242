"""A run in Weights & Biases: offline, or wherever its own settings say."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable
from typing import Any

from stepwatch._views.exports import need
from stepwatch._views.exports.scalars import JOINED, Point
from stepwatch._views.exports.tracker import Destination, TrackerError, environment

_NO_ANSWER = ("timed out", "deadline exceeded", "giving up")  # it has no class of error for these


class WeightsAndBiases:
    """Once a run is open, W&B's own process keeps the points on disk, and retries their upload."""

    def __init__(self, to: Destination) -> None:
        self._to = to
        if to.own_run and to.own_run.get("mode", os.environ.get("WANDB_MODE")) != "shared":
            # Two writers would number the history's rows alike, and so replace each other's.
            raise ValueError(
                "W&B takes a second writer only if the job runs with WANDB_MODE=shared"
            )
        with environment({"WANDB_ERROR_REPORTING": "false"}):
            self._wandb = need("wandb", "wandb")
            os.makedirs(to.folder, exist_ok=True)
            self._run = to.server.ask(self._open) if to.server else self._open()
        self._own_folder = os.path.dirname(self._run.dir)
        self.place = to.folder if self._run.offline else self._run.url

    def _open(self) -> Any:
        to, wandb = self._to, self._wandb
        settings = {
            "silent": not to.server, "quiet": True,  # a failed upload must still be told
            # What it would note of this process says nothing about the job.
            "console": "off", "disable_git": True, "x_disable_stats": True, "x_disable_meta": True,
            "x_save_requirements": False,
        }  # fmt: skip
        run = {
            "name": to.name,
            "id": os.urandom(4).hex(),
            "project": "stepwatch",
            "mode": "offline",
        }
        try:
            if to.own_run:
                run = {key: to.own_run[key] for key in {"id", "project", "entity"} & {*to.own_run}}
                run["mode"] = "shared"
                settings |= {"x_primary": False, "x_update_finish_state": False}
            elif to.server:
                own = wandb.setup().settings
                run["project"] = own.project or run["project"]
                run["mode"] = "offline" if own.mode in ("offline", "dryrun") else "online"
            options = wandb.Settings(**settings)
            return wandb.init(dir=to.folder, reinit="create_new", settings=options, **run)
        except wandb.Error as error:
            is_refused = isinstance(error, wandb.errors.AuthenticationError)
            may_pass = not is_refused and any(word in str(error).lower() for word in _NO_ANSWER)
            raise TrackerError("W&B", error, may_pass) from error

    def write(self, points: Iterable[Point]) -> None:
        for point in points:
            values = point.values | {"_timestamp": point.unix_time}
            if self._to.own_run:  # in a shared run, the server numbers the rows
                self._run.log(values | {f"{JOINED}step": point.step})
            else:
                self._run.log(values, step=point.step, commit=True)

    def close(self) -> None:
        self._run.finish()

    def discard(self) -> None:
        if not self._to.server:
            shutil.rmtree(self._own_folder)
