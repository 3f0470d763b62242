"""Counts the padding among a batch's tokens. That reads their values, so only a trial does it."""

from __future__ import annotations

import functools
import sys
from typing import Any

from stepwatch._adapters.torch.inspection.layer_names import named_layers
from stepwatch._adapters.torch.tracing import may_read_values
from stepwatch._devices import copies
from stepwatch._devices.torch_device import device_of
from stepwatch._passive import dict_of
from stepwatch._recorder.hot import core
from stepwatch._runfile import ops

_SHORTEST_RUN, _PADDED_ROWS = 3, 0.25  # for an id at the rows' ends to be taken as padding


def count_by_mask(batch: Any) -> bool:
    """Returns False if the batch has no mask by one of the names that the libraries use."""
    tensor = sys.modules["torch"].Tensor
    for name, mask in (dict_of(batch) or {}).items() if may_read_values() else ():
        marks_padding = str(name).endswith("key_padding_mask")
        if (marks_padding or name == "attention_mask") and type(mask) is tensor and mask.dim() == 2:
            _count(mask, 0, inverted=marks_padding)
            return True
    return False


class PaddingCounter:
    """For the calls from one site. Without a mask, the first batch shows which id is padding."""

    def __init__(self, module: Any, has_tokens: bool) -> None:
        embedding = sys.modules["torch"].nn.Embedding
        first = next((one for _, one in named_layers(module) if isinstance(one, embedding)), None)
        self._pad: int | None = first.padding_idx if first is not None and has_tokens else None
        self._may_infer = has_tokens
        self._first_batch: copies.HostCopy | None = None

    def count(self, ids: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        """Returns False once it is clear that no padding can be seen."""
        if not may_read_values():
            return False
        if any(map(count_by_mask, (kwargs, *args[:1]))):
            return True
        if self._pad is None and self._may_infer:
            self._infer(ids)
        if self._pad is not None:
            _count(ids, self._pad)
        return self._pad is not None or self._may_infer

    def _infer(self, ids: Any) -> None:
        if not ids.is_cpu:
            self._first_batch = self._first_batch or copies.copy_of(ids)
            self._may_infer = self._first_batch is not None
            if self._first_batch is None or not self._first_batch.is_ready():
                return
            ids = self._first_batch.take()
        self._pad, self._may_infer, self._first_batch = _trailing_id(ids), False, None


def _trailing_id(ids: Any) -> int | None:
    """Returns an id that fills the ends of many rows, and stands nowhere else."""
    if not ids.numel():
        return None
    candidate = int(ids[:, -1].mode().values)
    is_it = ids == candidate
    runs = is_it.flip(1).cumprod(1).sum(1)
    is_padded = (runs >= _SHORTEST_RUN) & (runs < ids.shape[1])
    only_trails = int(is_it.sum() - runs.sum()) <= len(ids)  # it may open each row too
    return candidate if only_trails and int(is_padded.sum()) >= _PADDED_ROWS * len(ids) else None


def _count(values: Any, pad: int, *, inverted: bool = False) -> None:
    device = None if values.is_cpu else device_of(values.device.type, values.device.index)
    if values.is_cpu or (device and not device.is_capturing()):
        padded = (values != pad if inverted else values == pad).sum()
        record = functools.partial(_record, core.now(), values.numel())
        record(padded) if values.is_cpu else copies.read_later(padded, record)


def _record(time: int, tokens: int, padded: Any) -> None:
    core.put(time, ops.PADDING, tokens, int(padded))
