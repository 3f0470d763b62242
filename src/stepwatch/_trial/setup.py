"""Makes a process a part of a background trial."""

from __future__ import annotations

import functools
from typing import Any

from stepwatch._adapters.patches import Patches
from stepwatch._changes.change import AfterImport
from stepwatch._trial import abrupt_end, savers, seeds, trackers
from stepwatch._trial.overlay import Overlay


def begin(config: dict[str, Any], after_import: AfterImport) -> None:
    trial, patches = config["trial"], Patches()
    overlay = Overlay(trial["scratch"], [*filter(None, [config["folder"], *trial["writable"]])])
    overlay.install(patches)
    for module in savers.NATIVE:
        after_import(module, functools.partial(savers.redirect, patches, overlay, module))
    trackers.switch_off(patches, trial["scratch"], after_import)
    seeds.seed_all(after_import)
    abrupt_end.prepare(patches, after_import)
