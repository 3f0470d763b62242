"""Keeps trials out of experiment trackers. TensorBoard's files go the way of other saves."""

from __future__ import annotations

import os
import pathlib
from typing import Any

from stepwatch._adapters.patches import Patches
from stepwatch._changes.change import AfterImport, before

_SWITCHES = {
    "WANDB_MODE": "disabled",
    "MLFLOW_ALLOW_FILE_STORE": "true",
    "COMET_START_ONLINE": "0",
    "NEPTUNE_MODE": "debug",
    "CLEARML_OFFLINE_MODE": "1",
}


def switch_off(patches: Patches, scratch: str, after_import: AfterImport) -> None:
    """Disables each tracker by its variables, and overrides the script's own arguments too."""
    store = pathlib.Path(scratch, "mlflow").as_uri()
    os.environ.update(_SWITCHES, MLFLOW_TRACKING_URI=store)

    def in_wandb(wandb: Any) -> None:
        before(patches, wandb, "init", lambda call: call.set("mode", "disabled"))

    def in_mlflow(stores: Any) -> None:  # every client gets its store here
        before(patches, stores, "_get_store", lambda call: call.set("store_uri", store))

    after_import("wandb", in_wandb)
    after_import("mlflow.tracking._tracking_service.utils", in_mlflow)
