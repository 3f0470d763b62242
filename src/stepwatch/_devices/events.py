"""Follows one stream of a device with timing events, and never waits for it."""

from __future__ import annotations

from collections import deque

from stepwatch._devices.torch_device import TorchDevice
from stepwatch._hints import Any
from stepwatch._recorder.hot import core
from stepwatch._runfile import ops

_MOST_PENDING = 1 << 14
_DRIFT = 1e-4  # more than two quartz clocks differ by
_NOISE_NS = 5_000  # an idle device takes about this long to reach an event


class StreamTimer:
    """Puts an event in the stream at each phase edge, and records when the device got there.

    Events tell only the time between them. An idle device reaches one at once, which ties its clock
    to the host's. A lag that the clocks' drift since the last tie could explain counts as none.
    """

    def __init__(self, device: TorchDevice, stream: Any) -> None:
        self.device, self.stream = device, stream
        self.until = 0  # the edge up to which it is followed, unless the model works on it again
        self._pending: deque[tuple[Any, int, int]] = deque()  # an event, its time and its track
        self._last: tuple[Any, int] | None = None  # an event, and when it was reached
        self._not_before = 0  # the first pending event had not been reached by then
        self._tied_at = 0

    @property
    def is_behind(self) -> bool:
        return bool(self._pending)

    def mark_edge(self, track: int) -> bool:
        """Returns False if the device is too far behind to take a further event."""
        if has_room := len(self._pending) < _MOST_PENDING:
            issued = core.now()  # first, because `record` may hand the GIL over
            self._pending.append((self.device.record(self.stream), issued, track))
        return has_room

    def read(self, *, has_queued_work: bool) -> bool:
        """Records the edges that have been reached. Returns False if now is no time for that."""
        pending, device = self._pending, self.device
        if device.waits_to_time and pending and (has_queued_work or not pending[-1][0].query()):
            return False
        while pending:
            asked_at = core.now()
            if not pending[0][0].query():
                self._not_before = asked_at
                break
            event, issued, track = pending.popleft()
            reached = max(issued, self._not_before)
            if self._last is not None:
                before, reached_before = self._last
                by_the_device = min(reached_before + device.elapsed_ns(before, event), core.now())
                is_behind = by_the_device - issued > _DRIFT * (issued - self._tied_at)
                reached = max(reached, by_the_device if is_behind else reached_before)
                device.release(before)
            if reached == issued or self._last is None:
                self._tied_at = issued
            self._last = event, reached
            if reached - issued > _NOISE_NS:
                core.put(issued, ops.DEVICE_LAG, track, reached - issued)
        return True

    def close(self) -> None:
        for event, *_ in (*self._pending, *filter(None, [self._last])):
            self.device.release(event)
        self._pending, self._last = deque(), None
