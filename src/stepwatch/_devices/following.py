"""Which of PyTorch's devices a run follows, and what it notes of them."""

from __future__ import annotations

from collections.abc import Callable

from stepwatch._devices import device_memory
from stepwatch._devices.streams import Streams
from stepwatch._devices.torch_device import TorchDevice, devices_in_use
from stepwatch._recorder import faults, hot, memory_watch, run_state, session  # noqa: F401
from stepwatch._recorder.hot import core
from stepwatch._runfile import notes, ops

_FIRST_RECORDS = 16


class Following:
    """An adapter tells where the model is. Without one, it is where the tensors are."""

    def __init__(self) -> None:
        self._run = session.current
        self._exact = bool(self._run and self._run.config.get("exact"))
        self.streams = Streams(core.track(), self._exact)
        self._is_told = self._is_observing = self._has_failed = False
        self._noted: list[TorchDevice] = []
        self._utilisation: list[Callable[[], int]] = []
        self._early_looks = _FIRST_RECORDS

    def model_is_on(self, devices: list[TorchDevice]) -> None:
        known = self.streams.devices if self._is_told else []
        self._is_told = True
        self._follow([*known, *(one for one in devices if one not in known)])

    def _follow(self, devices: list[TorchDevice]) -> None:
        if devices != self.streams.devices and self._run and self._run is session.current:
            self.streams.devices = devices
            if not self._is_observing:
                self._is_observing = True
                hot.observe(self.streams)

    def look_early(self, op: int, subject: int, value: int) -> None:
        """An observer of the first records, which come before the flusher's first look."""
        self._early_looks -= 1
        is_a_step = op == ops.STEP_BATCH
        if is_a_step or self._early_looks <= 0:
            hot.unobserve(self.look_early)
            with faults.guard("the device is not measured"):
                self._follow_memory()

    def _follow_memory(self) -> None:
        # Asked twice: the training thread may be told while this one looks.
        if not self._is_told and (found := devices_in_use()) and not self._is_told:
            self._follow(found)

    def check(self) -> None:
        """The flusher calls it twice a second."""
        if self._has_failed:
            return
        try:
            self._follow_memory()
            if (devices := self.streams.devices) != self._noted:
                self._note(devices)
            if devices:
                peak = max(device.peak_memory() for device in devices)
                device_memory.record(peak, *max(device.memory_now() for device in devices))
            else:
                device_memory.record_of_xla()
                device_memory.record_of_tensorflow()
            if uses := [use() for use in self._utilisation]:
                core.put(core.now(), ops.DEVICE_USE, 0, sum(uses) // len(uses))
        except Exception as error:
            self._has_failed = True
            faults.report("the device is not measured", error)

    def _note(self, devices: list[TorchDevice]) -> None:
        self._noted = devices
        self._utilisation = [use for device in devices if (use := device.nvidia_utilisation())]
        session.note(
            notes.Device(
                name=devices[0].name() if devices else None,
                memory=devices[0].memory_size() if devices else None,
                indices=sorted(device.index for device in devices),
                exact=self._exact,
            )
        )


def current() -> Following:
    return run_state.part(Following)


def _start_run() -> None:
    if session.current is not None:
        session.current.flusher.periodic_tasks.append(current().check)
        hot.observe(current().look_early)


def _close_run(status: str) -> None:
    current().streams.finish()
    current().check()


session.on_start.append(_start_run)
session.on_close.append(_close_run)
