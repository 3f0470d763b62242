"""Results as the dicts and lists that `--json` prints."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from stepwatch._analysis.loop.rules import Reason


def plain_data(value: Any) -> Any:
    if isinstance(value, Reason):
        return {"from": value.source, "why": value.why}
    if dataclasses.is_dataclass(value):
        shown = (one for one in dataclasses.fields(value) if one.metadata.get("in_json", True))
        value = {one.name: getattr(value, one.name) for one in shown}
    if isinstance(value, dict):
        return {key: plain_data(one) for key, one in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [plain_data(one) for one in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None  # JSON has no NaN
    return value
