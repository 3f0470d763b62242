"""Loops on the simulated device, on the fake clock. Forward queues 2 s, backward 4, an update 1."""

import threading

import pytest
import simdevice
import torch
from device_parts import DEVICE, Layer, learn, make, optimizer_of
from pytest import approx
from simdevice.extension import extension
from support import counts, kinds, line_of, sleep, verdict
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch_parts import loader, steps_of

import stepwatch as sw
from stepwatch._devices import torch_device
from stepwatch._units import size

sim = simdevice.device_module
PLAIN = steps_of(6, data=0) | {"data": 1}  # only the first batch is waited for


def busy(report):
    rounded = {phase: round(seconds, 3) for phase, seconds in report["loop_time_s"].items()}
    return {phase: seconds for phase, seconds in rounded.items() if seconds}


def train(device=DEVICE, after=lambda loss: None, samples=24):
    model, optimizer = make(device)
    for batch in loader(samples):
        after(learn(model, optimizer, batch, device))


def test_a_loader_that_hides_behind_the_device_costs_nothing(on_device):
    report = on_device(train)
    assert (busy(report), counts(report), verdict(report)) == (
        PLAIN,
        (6, 6, 24, 1),
        "compute-bound",
    )
    assert report["notes"] == []


def test_a_wait_for_the_loss_belongs_to_what_the_device_was_running(on_device):
    report = on_device(lambda: train(after=lambda loss: loss.item()), waits=6)
    assert busy(report) == steps_of(6)


def test_idle_time_by_the_hosts_phase_and_line(on_device, tmp_path):
    def upload(loss):
        loss.item()
        sleep(4)  # the upload

    report = on_device(lambda: train(after=upload), waits=6)
    device, where = report["device"], line_of("the upload", __file__)
    assert device["idle"]["time_s"] == approx({"other": 24, "data": 6}, abs=1e-3)
    assert device["idle"]["total_s"] == approx(device["idle"]["at_most_s"], abs=1e-3)
    assert device["idle"]["lines"][0]["where"] == report["findings"][0]["where"] == where
    assert 0 < device["peak_memory_bytes"] < device["memory_bytes"] == extension.MEMORY_BYTES
    screen = " ".join(str(sw.load()).split())
    assert f"idle 42% of the loop (30.0 s); the host was in other 33% at {where}" in screen
    assert f"device {size(device['peak_memory_bytes'])} of 8.59 GB" in screen
    sw.load().to_html("page.html")
    assert "While the device was idle" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize("is_reentrant", [True, False])
def test_activation_checkpointing(on_device, is_reentrant):
    def job():
        layers = nn.ModuleList([Layer(ms=1000), Layer(ms=1000)])
        optimizer = optimizer_of(layers.parameters())
        for batch in loader():
            hidden = batch.to(DEVICE, non_blocking=True).requires_grad_()
            for layer in layers:
                hidden = checkpoint(layer, hidden, use_reentrant=is_reentrant)
            hidden.sum().backward()
            optimizer.step()

    report = on_device(job)
    assert (busy(report), counts(report)) == (PLAIN | {"backward": 36}, (6, 6, 24, 1))


@pytest.mark.parametrize("with_loader", [True, False])
def test_an_optimizer_that_steps_inside_backward(on_device, with_loader):
    def job():
        model = Layer()
        for parameter in model.parameters():
            own = optimizer_of([parameter], ms=500)
            parameter.register_post_accumulate_grad_hook(lambda _, own=own: own.step())
        for batch in loader() if with_loader else [torch.ones(4, 3)] * 6:
            model(batch.to(DEVICE, non_blocking=True)).sum().backward()

    report = on_device(job)
    assert busy(report) == (PLAIN if with_loader else steps_of(6, data=0))
    assert (counts(report)[:3], len(report["trainings"])) == ((6, 6, 24), 1)


@pytest.mark.parametrize(("copy_s", "exposed_s"), [(3, 0), (10, 3)])
def test_a_prefetcher_on_a_side_stream(on_device, copy_s, exposed_s):
    def prefetched(batches):
        side, ready = sim.Stream(), None
        for batch in batches:
            sim.current_stream().wait_stream(side)
            with sim.stream(side):
                simdevice.work(1000 * copy_s)
                ready, current = batch.to(DEVICE, non_blocking=True), ready
            if current is not None:
                yield current
        sim.current_stream().wait_stream(side)
        yield ready

    def job():
        model, optimizer = make()
        for batch in prefetched(loader(400)):
            learn(model, optimizer, batch)

    report = on_device(job)
    spent = busy(report)
    assert counts(report) == (100, 100, 400, 1)
    assert (spent["forward"], spent["backward"]) == approx((200, 400), abs=copy_s)
    assert spent.get("transfer", 0) == approx(100 * exposed_s, abs=2 * copy_s)
    assert report["findings"][0]["phase"] == ("transfer" if exposed_s else "backward")


@pytest.mark.parametrize("waits", [0, 6])
def test_work_on_a_stream_that_is_not_followed_gets_no_verdict(on_device, clock, waits):
    def elsewhere(loss):
        with sim.stream(side := sim.Stream()):
            side.wait_stream(sim.default_stream())
            simdevice.work(7000)
        if waits:
            sim.current_stream().synchronize() or sleep(6) or side.synchronize()
        else:
            sim.current_stream().wait_stream(side)

    report = on_device(lambda: train(after=elsewhere), waits=2 * waits)
    assert (verdict(report), "slow-line" in kinds(report)) == ("unexplained", False)
    assert report["device"]["unfollowed_s"] == approx(42, abs=0.1)
    assert "a stream that is not followed" in report["notes"][0]
    assert report["device"]["idle"]["time_s"].get("other", 0) < 0.1


def test_training_on_a_side_stream(on_device):
    def job():
        with sim.stream(sim.Stream()):
            train()

    assert busy(on_device(job)) == PLAIN


def test_a_stray_tensor_on_another_device(on_device):
    def job():
        stray = torch.ones(10**6, device=f"{DEVICE}:0")
        train(f"{DEVICE}:1", after=lambda loss: loss.item())
        return stray

    report = on_device(job, waits=6)
    assert (busy(report), report["device"]["indices"]) == (steps_of(6), [1])


@pytest.mark.parametrize("lacking", [None, (torch, "accelerator"), (sim, "Event")])
def test_no_device_is_touched_that_the_job_does_not_use(on_device, monkeypatch, lacking):
    monkeypatch.setattr(torch_device, "_known", {})
    model = Layer(f"{DEVICE}:1")
    batches = [torch.ones(4, 3, device=f"{DEVICE}:1")] * 6
    if lacking:
        monkeypatch.delattr(*lacking)

    def job():
        for batch in batches:
            sw.log(loss=(loss := model(batch).sum()))
            loss.backward()

    report = on_device(job)
    assert busy(report) == {"forward": 12, "backward": 24}
    assert (simdevice.touched(), list(report["metrics"]["train"])) == ({1}, ["loss"])


def test_a_model_on_two_devices(on_device):
    class Spread(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = Layer(f"{DEVICE}:0", 1000), Layer(f"{DEVICE}:1", 1000)

        def forward(self, inputs):
            return self.second(self.first(inputs).to(f"{DEVICE}:1"))

    def job():
        optimizer = optimizer_of((model := Spread()).parameters())
        for batch in loader():
            learn(model, optimizer, batch)

    report = on_device(job)
    assert (busy(report), report["device"]["indices"]) == (PLAIN, [0, 1])


@pytest.mark.parametrize("place", ["cpu", DEVICE])
@pytest.mark.parametrize("fused", [True, False])
def test_autocast_with_a_scaler_that_skips_updates(on_device, fused, place):
    def job():
        model = Layer() if place == DEVICE else nn.Linear(3, 3)
        optimizer = torch.optim.Adam(model.parameters(), fused=fused)
        scaler = torch.amp.GradScaler(place, init_scale=2.0)
        for number, batch in enumerate(loader(80)):
            optimizer.zero_grad()
            with torch.autocast(place):
                loss = model(batch.to(place, non_blocking=True)).float().sum()
            scaler.scale(loss * (torch.inf if number % 2 else 1)).backward()
            scaler.step(optimizer)
            scaler.update()

    report = on_device(job, waits=20 * (place == DEVICE and not fused))
    assert counts(report) == (20, 10, 80, 1)
    assert place == "cpu" or (busy(report)["forward"], busy(report)["backward"]) == (40, 80)


def test_an_optimizer_that_steps_once_for_each_group_makes_one_update(on_device):
    def job():
        model, optimizer = make()
        for batch in [torch.ones(4, 3)] * 6:
            learn(model, optimizer, batch)
            optimizer.step()

    assert counts(on_device(job))[:3] == (6, 6, 24)


def test_a_captured_step_counts_each_time_that_it_is_replayed(on_device):
    def job():
        (model, optimizer), static = make(), torch.ones(4, 3, device=DEVICE)
        with sim.stream(side := sim.Stream()):
            for _ in range(3):
                learn(model, optimizer, static)
            with (graph := torch.accelerator.Graph()):
                sw.log(loss=(loss := learn(model, optimizer, static)))
                sleep(0.1)
        sim.current_stream().wait_stream(side)
        for batch in loader(80):
            static.copy_(batch, non_blocking=True)
            graph.replay()
            sw.log(loss=loss)

    report = on_device(job, waits=1)
    assert counts(report) == (23, 23, 92, 1)
    assert busy(report) == steps_of(3, data=0) | {"data": 1, "compile": 0.1, "compute": 140}
    assert (verdict(report), report["notes"]) == ("compute-bound", [])


def test_a_backward_graph_that_compiles_on_the_devices_thread(on_device):
    from torch._dynamo.backends.common import aot_autograd

    def compiler(seconds, ms):
        def compile_graph(graph, inputs):
            sleep(seconds)

            def run(inputs):
                simdevice.work(ms)
                return graph(*inputs)

            run._boxed_call = True
            return run

        return compile_graph

    def job():
        backend = aot_autograd(fw_compiler=compiler(30, 2000), bw_compiler=compiler(50, 4000))
        model = torch.compile(nn.Linear(3, 3, device=DEVICE), backend=backend)
        optimizer = optimizer_of(model.parameters())
        for batch in loader():
            learn(model, optimizer, batch)

    report = on_device(job)
    torch._dynamo.reset()
    # The first forward runs on the device while the backward graph compiles.
    assert (busy(report), counts(report)) == (PLAIN | {"compile": 78}, (6, 6, 24, 1))


def test_validation_and_a_loss_outside_the_model(on_device):
    def job():
        model, optimizer = make()
        for _ in range(2):
            for batch in loader():
                outputs = model(batch.to(DEVICE, non_blocking=True))
                loss = simdevice.work(500) or outputs.sum()
                loss.backward()
                optimizer.step()
            with torch.no_grad():
                for batch in loader(8):
                    model(batch.to(DEVICE, non_blocking=True))

    assert busy(on_device(job)) == steps_of(12, data=0) | {
        "data": 1,
        "forward": 30,
        "validation": 8,
    }


def test_fit_never_waits_for_an_old_loss(on_device):
    def job():
        model, optimizer = make()

        def step(batch):
            sleep(8)
            seen.append(simdevice.synchronisations())
            return learn(model, optimizer, batch)

        sw.fit(step, [torch.ones(4, 3)] * 300, epochs=1)

    seen = []
    on_device(job, waits=1)  # for the epoch's mean
    assert len(seen) == 300
    assert seen[0] == seen[-1]


def test_a_metric_on_any_device_arrives_or_is_said_to_be_left_out(on_device):
    def log(loss):
        sw.log(other=torch.full((), 3.0, device=f"{DEVICE}:1"), lost=torch.ones((), device="meta"))

    report = on_device(lambda: train(after=log))
    assert report["metrics"] == {"train": {"other": 3}}
    assert "values on meta are left out" in report["notes"][0]


def test_a_device_whose_elapsed_time_waits_is_read_only_when_it_is_idle(on_device, monkeypatch):
    monkeypatch.setattr(torch_device, "_known", {})
    monkeypatch.setattr(torch_device, "_WAITS_TO_TIME", (DEVICE,))
    extension.set_elapsed_time_waits(True)
    try:
        assert busy(on_device(train)) == PLAIN
        assert busy(on_device(lambda: train(after=lambda loss: loss.item()), 6)) == steps_of(6)
    finally:
        extension.set_elapsed_time_waits(False)


def marked(batches):
    weights = torch.ones(10**7, device=DEVICE)
    for _ in sw.steps(batches):
        for phase, ms in (("forward", 2000), ("backward", 4000)):
            with sw.phase(phase):
                simdevice.work(ms)
    sim.synchronize()
    return weights


@pytest.mark.parametrize(("wait", "data"), [(3, 3), (10, 10 + 4 * 9)])
def test_marks_with_no_adapter(clock, recorded, wait, data):
    report = recorded(lambda: marked(clock.loader(10, wait)))
    assert busy(report) == {"data": data, "forward": 20, "backward": 40}


def test_events_are_pooled(clock, recorded):
    before = extension.timed_events()
    recorded(lambda: marked(clock.loader(500, 10)))
    assert extension.timed_events() - before < 40


def test_exact_mode_waits_at_each_edge(clock, recorded):
    report = recorded(lambda: marked(clock.loader(10, 3)), exact=True)
    assert busy(report) == {"data": 30, "forward": 20, "backward": 40}
    assert (report["device"]["exact"], report["device"]["idle"]) == (True, None)


def test_another_threads_phases_move_no_edge(on_device, clock):
    def beside(loss):
        (thread := threading.Thread(target=clock.spend, args=("upload", 0))).start()
        thread.join()

    assert busy(on_device(lambda: train(after=beside))) == PLAIN


def test_a_device_that_fails_gives_one_warning(on_device, monkeypatch, capsys):
    monkeypatch.delenv("STEPWATCH_STRICT")
    monkeypatch.setattr(sim.Event, "record", lambda *_: 1 / 0)
    assert counts(on_device(train)) == (6, 6, 24, 1)
    assert capsys.readouterr().err.count("\n") == 1


def test_steps_that_are_only_queued_are_still_to_come(clock):
    model, optimizer = make()
    with sw.record(attach=True, quiet=True, steps=100) as run:
        for step, batch in enumerate(loader(240)):
            loss = learn(model, optimizer, batch)
            if step == 29:
                loss.item()
        # In the last 30 s, the device has done 4 of the 30 steps that were queued.
        assert run.report().to_dict()["progress"]["eta_s"] == approx(66 * 7, rel=0.02)


def test_a_device_whose_clock_runs_fast_is_still_seen_to_idle(on_device, monkeypatch):
    elapsed = torch_device.TorchDevice.elapsed_ns
    monkeypatch.setattr(
        torch_device.TorchDevice, "elapsed_ns", lambda *given: round(elapsed(*given) * 1.00005)
    )
    report = on_device(lambda: train(after=lambda _: sleep(10_000)))
    assert (busy(report)["data"], busy(report)["backward"]) == (6, approx(24, abs=0.01))
