"""Layers and causes on the simulated device, on the fake clock."""

import pytest
import simdevice
import torch
from browser import headless, opened
from device_parts import DEVICE, Layer, learn, make, optimizer_of
from pages import url_of
from pytest import approx
from support import finding, kinds, line_of, sampled_as, sleep
from torch import nn
from torch_parts import loader

import stepwatch as sw
from stepwatch._adapters.torch import padding_counter

twins = pytest.mark.parametrize("is_faulty", [True, False], ids=["faulty", "mended"])


def settings(report):
    return [one["setting"] for one in report["findings"] if one["setting"]]


def train(model, batch, steps=12, after=lambda loss: None):
    optimizer = optimizer_of(model.parameters(), ms=0)
    for _ in range(steps):
        loss = model(batch).sum()
        loss.backward()
        optimizer.step()
        after(loss)


def ones(*shape):
    return torch.ones(shape, device=DEVICE)


def test_layers_are_in_device_time_and_nothing_waits(on_device):
    model = nn.Sequential(Layer(ms=1000), nn.ReLU(), Layer(ms=5000))
    report = on_device(lambda: train(model, ones(4, 3), after=lambda _: sleep(10)))
    rows = [(row["name"], row["forward_s"], row["backward_s"]) for row in report["layers"]]
    assert rows == [("2", approx(60), approx(120)), ("0", approx(12), approx(24))]
    assert "QueuedBackward can't be seen" in report["flops"]["why_unknown"]


@twins
def test_a_read_in_each_step_keeps_the_host_from_running_ahead(attached, is_faulty):
    def job():
        model, optimizer = make()
        for batch in loader(48):
            loss = learn(model, optimizer, batch)
            if is_faulty:
                sampled_as(7), loss.item()  # the read
            sleep(4)
        loss.item()

    report = attached(job)
    assert kinds(report)[0] == ("host-sync" if is_faulty else "compute-bound")
    if is_faulty:
        assert report["findings"][0]["where"] == line_of("the read", __file__)
        assert report["findings"][0]["cost_s"] == approx(12 * 5, rel=0.1)


def test_a_read_after_which_the_device_goes_straight_on_is_no_finding(attached):
    report = attached(lambda: train(Layer(), ones(4, 3), after=lambda x: (sampled_as(6), x.item())))
    assert kinds(report) == ["compute-bound"]


@twins
def test_a_mask_as_an_index_in_forward(attached, is_faulty):
    class Masking(Layer):
        def forward(self, inputs):
            hidden = super().forward(inputs)
            kept = hidden[hidden > 0] if is_faulty else hidden * (hidden > 0)  # the mask
            sleep(1.5)
            return kept * 2

    def job():
        train(Masking(), ones(4, 3), after=lambda _: simdevice.device_module.synchronize())

    found = [one["where"] for one in attached(job)["findings"] if one["kind"] == "host-sync"]
    assert found == [line_of("the mask", __file__)] * is_faulty


@twins
def test_a_device_that_waits_for_python(on_device, is_faulty):
    class Launching(Layer):
        def forward(self, inputs):
            sleep(20e-6)
            return super().forward(inputs)

    model = nn.Sequential(*[Launching(ms=0.0002 if is_faulty else 2) for _ in range(10)])
    report = on_device(lambda: train(model, ones(32, 3)))
    assert kinds(report) == ["overhead-bound" if is_faulty else "compute-bound"]


@twins
def test_copies_from_memory_that_is_not_pinned(attached, monkeypatch, is_faulty):
    class Batch(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            simdevice.work(3000 * (function.__name__ == "to"))
            with torch._C.DisableTorchFunctionSubclass():
                return function(*args, **(kwargs or {}))

    def job():
        model, optimizer = make()
        batches = torch.utils.data.DataLoader(torch.ones(48, 3), 4, pin_memory=not is_faulty)
        for batch in batches:
            learn(model, optimizer, batch.as_subclass(Batch).to(DEVICE, non_blocking=True))
        simdevice.device_module.synchronize()

    assert settings(attached(job)) == ["pin_memory"] * is_faulty


@twins
def test_launches_that_block(attached, monkeypatch, is_faulty):
    monkeypatch.setenv("CUDA_LAUNCH_BLOCKING", str(int(is_faulty)))
    wait = simdevice.device_module.synchronize
    report = attached(lambda: train(Layer(ms=0.1), ones(4, 3), after=lambda _: wait()))
    assert settings(report) == ["cuda_launch_blocking"] * is_faulty


@twins
def test_a_model_that_was_left_on_the_cpu(attached, slow_products, is_faulty):
    place = "cpu" if is_faulty else DEVICE
    model, batch = nn.Linear(256, 256, device=place), torch.ones(512, 256, device=place)
    assert settings(attached(lambda: train(model, batch))) == ["device"] * is_faulty


@twins
def test_float32_on_a_device_that_has_faster_types(on_device, monkeypatch, is_faulty):
    known = type("Properties", (), {"name": "NVIDIA A100-SXM4-40GB", "total_memory": 1 << 35})
    monkeypatch.setattr(simdevice.device_module, "get_device_properties", lambda _: known)
    kind = torch.float32 if is_faulty else torch.bfloat16
    model = nn.Linear(512, 512, device=DEVICE, dtype=kind)
    model.register_forward_hook(lambda *_: simdevice.work(0.1))
    report = on_device(lambda: train(model, ones(1024, 512).to(kind)))
    assert settings(report) == ["tf32"] * is_faulty
    peak = 19.5e12 if is_faulty else 312e12
    assert report["flops"]["utilisation"] == approx(4 * 1024 * 512**2 / 1e-4 / peak, rel=0.01)
    assert "data sheet" in report["flops"]["peak_from"]


def test_a_trial_counts_padding_without_a_wait(on_device, monkeypatch):
    monkeypatch.setattr(padding_counter, "may_read_values", lambda: True)
    model = nn.Sequential(nn.Embedding(9, 3, device=DEVICE), Layer())
    ids = torch.tensor([[1, 2, 0, 0, 0, 0, 0, 0]] * 4).to(DEVICE, non_blocking=True)
    report = on_device(lambda: train(model, ids, after=lambda _: sleep(6)))
    assert (report["train"]["padding"], finding(report, "padding")["severity"]) == (0.75, "severe")


def test_the_page_says_what_the_host_did_while_the_device_was_idle(on_device):
    def prepare(loss):
        sampled_as(6), loss.item()
        sleep(4)  # the host's work

    on_device(lambda: train(Layer(), ones(4, 3), after=prepare), waits=12)
    with headless() as browser, opened(browser, url_of(sw.load())) as page:
        assert "Simulated device" in page.inner_text("#facts")
        phase, line = (row.split("\t") for row in page.locator("#idle tr").all_inner_texts()[1:3])
        assert phase[0] == "other" and phase[2] in ("38%", "39%", "40%")
        assert line[0].startswith(line_of("the host's work", __file__))
