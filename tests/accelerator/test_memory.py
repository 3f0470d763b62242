"""The simulated device's memory, through torch's own allocator statistics."""

import simdevice
import torch
from device_parts import DEVICE, learn, make
from simdevice.extension import extension
from support import finding, kinds, line_of
from torch_parts import loader

from stepwatch._devices import following
from stepwatch._recorder import session

MIB = 1 << 20


def block(mebibytes):
    return torch.empty(mebibytes * MIB, dtype=torch.uint8, device=DEVICE)


def test_the_peak_is_read_and_never_reset(attached):
    def job():
        model, optimizer = make()
        for step, batch in enumerate(loader(48)):
            learn(model, optimizer, batch).item()
            block(1000 * (step == 5))
            following.current().check()

    report = attached(job)
    memory = report["memory"]["device"]
    assert memory["peak_bytes"] == simdevice.device_module.max_memory_allocated() >= 1000 * MIB
    assert memory["limit_bytes"] == extension.MEMORY_BYTES
    assert "memory-growth" not in kinds(report)


def test_growth_on_the_device_has_its_line_and_its_end(attached):
    def job():
        (model, optimizer), kept = make(), []
        for batch in loader(160):
            learn(model, optimizer, batch).item()
            kept.append(block(20))  # the leak
            for task in session.current.flusher.periodic_tasks:
                task()

    report = attached(job)
    found = finding(report, "memory-growth")
    assert "device memory rose" in found["message"]
    assert found["where"] == line_of("the leak", __file__)
    assert report["memory"]["device"]["full_in_s"] > 0
