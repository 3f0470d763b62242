"""Finds the batch among a call's arguments, and its size where that is beyond doubt."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from stepwatch._adapters.jax import pytrees
from stepwatch._adapters.jax.traced_facts import Gradient

Position = int | str | None  # None for arrays that share an argument with the state
Arguments = Mapping[Position, Any]

_INDICES = ("int32", "int64", "uint16", "uint32")


@dataclass
class Batch:
    position: Position
    lead: pytrees.Getter | None  # from the call's `(args, kwargs)`; None if the size is unknown
    has_device_axis: bool
    has_tokens: bool
    may_be_sampled: bool  # the call could draw its real batch from this one
    _last: pytrees.Reference = pytrees.gone

    def shape_in(self, given: Any) -> tuple[int, int]:
        """Returns the rows and columns of one call's batch, or zeros."""
        lead = pytrees.leaf_at(self.lead, given)
        shape = self._shape_of(lead)
        if self.may_be_sampled:
            self._last = pytrees.reference_to(lead)
        return shape

    def is_as_before(self, given: Any, shape: tuple[int, int]) -> bool:
        """Whether `shape_in` would give this shape. If not, it may still be asked."""
        is_alike = self._shape_of(pytrees.leaf_at(self.lead, given)) == shape
        return is_alike and self.shape_in(given) == shape

    def _shape_of(self, lead: Any) -> tuple[int, int]:
        if self.may_be_sampled and lead is self._last():  # it may be the whole data set
            return 0, 0
        shape: pytrees.Shape = getattr(lead, "shape", ())
        if self.has_device_axis and len(shape) > 1:
            shape = (shape[0] * shape[1], *shape[2:])
        rows, columns = (*shape, 0, 0)[:2]
        return rows, columns


def find(
    given: Any, gradients: Sequence[Gradient], has_device_axis: bool, others: Arguments
) -> Batch | None:
    """Returns the batch among `others`, the arguments that are no part of the model's state."""
    axes = 1 + has_device_axis
    candidates = {at: data for at, value in others.items() if (data := _data_in(value, axes))}
    likely = {
        at: data for at, data in candidates.items() if _is_like_a_batch(others[at], data, axes)
    }
    candidates = likely or candidates
    if not candidates:
        return None
    position, data = next(iter(candidates.items()))
    lead = max(data, key=lambda array: len(array.shape))
    every = [array for arrays in candidates.values() for array in arrays]
    agree = len({array.shape[:axes] for array in every}) == 1
    is_used = _reaches_the_loss(lead.shape[axes - 1 :], gradients)
    is_sized = agree and is_used is not False
    return Batch(
        position,
        pytrees.getter_of(given, lead) if is_sized else None,
        has_device_axis,
        has_tokens=len(lead.shape) == axes + 1 and str(lead.dtype) in _INDICES,
        may_be_sampled=is_used is None and any(map(_can_pick_samples, others.values())),
    )


def _data_in(value: Any, axes: int) -> list[Any]:
    arrays = pytrees.arrays_in(value)
    return [one for one in arrays if len(one.shape) >= axes and not pytrees.is_key(one)]


def _is_like_a_batch(value: Any, data: list[Any], axes: int) -> bool:
    """Another model's arrays differ in length, and running statistics are vectors alone."""
    have_one_length = len({array.shape[:axes] for array in data}) == 1
    return data[0] is value or (have_one_length and any(len(one.shape) > axes for one in data))


def _reaches_the_loss(shape: pytrees.Shape, gradients: Sequence[Gradient]) -> bool | None:
    """Whether the loss is given that many samples, at once. None if its arguments don't tell."""
    if any(one.is_looped for one in gradients):
        return False
    inputs = [seen for one in gradients for seen in one.inputs if seen]
    if not inputs:
        return None
    # Under `vmap`, the loss sees one sample.
    return any(seen[0] == shape[0] or seen == shape[1:] for seen in inputs)


def _can_pick_samples(value: Any) -> bool:
    """Whether an argument is a random key or a counter."""
    arrays = pytrees.arrays_in(value)
    return type(value) is int or any(
        pytrees.is_key(one) or (not one.shape and str(one.dtype) in _INDICES) for one in arrays
    )
