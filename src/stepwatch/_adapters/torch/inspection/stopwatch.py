"""Splits a stretch of time among layers: by the host's clock, or by a device's events."""

from __future__ import annotations

import itertools
from collections import Counter
from typing import Any

from stepwatch._devices.torch_device import TorchDevice
from stepwatch._recorder.hot import core

# A phase and a layer. Layer 0 is the phase's code outside any, and -n is the recomputation of n.
Account = tuple[str, int] | None


class Stopwatch:
    def __init__(self, device: TorchDevice | None) -> None:
        self.edges = 0
        self.overhead_ns = Counter[str]()  # the host's time at the edges, by phase
        self._device, self._events = device, list[tuple[Any, Account]]()
        self._spent, self._since = Counter[tuple[str, int]](), 0
        self.account: Account = None

    def switch(self, account: Account, reached_at: int) -> None:
        """Charges `account` from now on. The time since `reached_at` is stepwatch's own."""
        before, self.account = self.account, account
        self.edges += 1
        if self._device is not None:
            if self._device.is_capturing():
                raise CaptureError
            self._events.append((self._device.record(self._device.current_stream()), account))
        elif before is not None:
            self._spent[before] += reached_at - self._since
        self._since = core.now()
        self.overhead_ns[(account or before or ("", 0))[0]] += self._since - reached_at

    def is_ready(self) -> bool:
        device = self._device
        return not device or (not device.is_capturing() and all(e.query() for e, _ in self._events))

    def read(self) -> Counter[tuple[str, int]]:
        """Returns each account's nanoseconds. Call it once, when it is ready."""
        for (event, account), (following, _) in itertools.pairwise(self._events):
            if account is not None and self._device is not None:
                self._spent[account] += max(0, self._device.elapsed_ns(event, following))
        self.close()
        return self._spent

    def close(self) -> None:
        while self._device is not None and self._events:
            self._device.release(self._events.pop()[0])


class CaptureError(Exception):
    """A graph is being captured, and an event would become a part of it."""
