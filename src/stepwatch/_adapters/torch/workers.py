"""A DataLoader with another number of workers."""

from __future__ import annotations

import copy
import sys
from typing import Any


def is_data_loader(source: object) -> bool:
    data = sys.modules.get("torch.utils.data")
    return data is not None and isinstance(source, data.DataLoader)


def with_workers(loader: Any, workers: int) -> Any:
    """A copy, since a subclass's constructor may take other arguments."""
    rebuilt = copy.copy(loader)
    settings = {"num_workers": workers, "_iterator": None}
    if workers:
        settings["prefetch_factor"] = loader.prefetch_factor or 2
    else:
        settings |= {"prefetch_factor": None, "persistent_workers": False, "timeout": 0}
    vars(rebuilt).update(settings)  # a DataLoader refuses most of these as attributes
    return rebuilt
