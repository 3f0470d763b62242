"""Makes a process a part of a background trial."""

from __future__ import annotations

from typing import Any

from stepwatch._adapters.patches import Patches
from stepwatch._changes.change import AfterImport
from stepwatch._trial import abrupt_end, no_trackers, seeds


def begin(config: dict[str, Any], after_import: AfterImport) -> None:
    trial, patches = config["trial"], Patches()
    no_trackers.switch_off(patches, trial["scratch"], after_import)
    seeds.seed_all(after_import)
    abrupt_end.prepare(patches, after_import)
