"""Each cause in a faulty job, and not in its mended twin."""

import io
import os
import time

import pytest
import torch
from PIL import Image
from pytest import approx
from support import finding, kinds, line_of, sleep
from torch import nn
from torch.utils.data import DataLoader
from torch_parts import Costly

import stepwatch as sw
from stepwatch._recorder import session, usage

twins = pytest.mark.parametrize("is_faulty", [True, False], ids=["faulty", "mended"])


def setting(report, name):
    found = [one for one in report["findings"] if one["kind"] == "costly-setting"]
    return next((one for one in found if one["setting"] == name), None)


def train(model, batch, steps=12, optimizer=None):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), 1e-4)
    for _ in range(steps):
        optimizer.zero_grad()
        model(batch).sum().backward()
        optimizer.step()


@pytest.fixture
def timed(recorded):
    """On the real clock, for the causes that only real work shows."""
    return lambda job: recorded(job, attach=True)


@twins
def test_anomaly_detection(timed, is_faulty):
    def job():
        with torch.autograd.set_detect_anomaly(is_faulty):  # the flag
            train(nn.Sequential(*[nn.Linear(8, 8) for _ in range(20)]), torch.ones(4, 8), 30)

    found = setting(timed(job), "detect_anomaly")
    assert (found and found["where"]) == (line_of("the flag", __file__) if is_faulty else None)


def test_a_flag_that_costs_little_is_not_blamed(attached):
    def job():
        with torch.autograd.set_detect_anomaly(True):
            train(Costly(1), torch.ones(4, 3))

    assert kinds(attached(job)) == ["compute-bound"]


@twins
def test_more_threads_than_cores(timed, is_faulty):
    cores, threads = os.sched_getaffinity(0), torch.get_num_threads()
    os.sched_setaffinity(0, {max(cores)})
    torch.set_num_threads(12 if is_faulty else 1)  # the threads
    try:
        report = timed(lambda: train(nn.Linear(512, 512), torch.ones(512, 512), 150))
    finally:
        torch.set_num_threads(threads)
        os.sched_setaffinity(0, cores)
    found = setting(report, "threads")
    assert (found and found["where"]) == (line_of("the threads", __file__) if is_faulty else None)
    assert not found or "torch.set_num_threads(1)" in found["advice"]


@pytest.mark.parametrize(("cores", "width"), [(16, 256), (2, 256), (16, 8)])
def test_one_thread_on_many_cores(attached, slow_products, monkeypatch, cores, width):
    monkeypatch.setattr(usage, "cores", lambda: cores)
    report = attached(lambda: train(nn.Linear(width, width), torch.ones(512, width)))
    assert bool(setting(report, "threads")) == ((cores, width) == (16, 256))


@twins
def test_float64(attached, slow_products, is_faulty):
    kind = torch.float64 if is_faulty else torch.float32  # the type
    model = nn.Linear(256, 256, dtype=kind)
    found = setting(attached(lambda: train(model, torch.ones(512, 256, dtype=kind))), "float64")
    assert (found and found["where"]) == (line_of("the type", __file__) if is_faulty else None)


@twins
def test_a_frozen_part_that_gets_gradients(attached, is_faulty):
    def job():
        model = nn.Sequential()
        model.backbone = nn.Sequential(Costly(2), Costly(2)).requires_grad_(is_faulty)
        model.head = Costly(1)
        train(model, torch.ones(4, 3), optimizer=torch.optim.SGD(model.head.parameters()))

    found = setting(attached(job), "unused_gradients")
    assert (found and found["cost_s"]) == (approx(12 * 8) if is_faulty else None)
    assert not found or "2 layers of model.backbone" in found["message"]


@twins
def test_validation_with_gradients_on(attached, is_faulty):
    def job():
        model = Costly(1)
        optimizer = torch.optim.SGD(model.parameters())
        for _ in range(3):
            for batch in DataLoader(torch.ones(16, 3), 4):
                model.train()(batch).sum().backward()
                optimizer.step()
            with torch.set_grad_enabled(is_faulty):
                for batch in DataLoader(torch.ones(40, 3), 4):
                    model.eval()(batch)  # the evaluation

    found = setting(attached(job), "validation_gradients")
    where = line_of("the evaluation", __file__)
    assert (found and found["where"]) == (where if is_faulty else None)
    assert not found or "gain can't be predicted" in found["advice"]


@twins
def test_a_dense_gradient_for_a_large_embedding(timed, is_faulty):
    def job():
        table = nn.Embedding(100_000, 32, sparse=not is_faulty)  # the table
        train(table, torch.arange(64), 30, torch.optim.Adagrad(table.parameters()))

    with torch.sparse.check_sparse_tensor_invariants(False):
        found = setting(timed(job), "dense_embedding")
    assert (found and found["where"]) == (line_of("the table", __file__) if is_faulty else None)


@twins
def test_an_optimizer_that_loops_over_many_tensors(attached, is_faulty):
    def job():
        model = nn.Sequential(Costly(0.003), *[nn.Linear(3, 3) for _ in range(50)])
        optimizer = torch.optim.Adam(model.parameters(), fused=not is_faulty)  # the optimizer
        optimizer.register_step_pre_hook(lambda *_: sleep(0.01))
        train(model, torch.ones(4, 3), optimizer=optimizer)

    found = setting(attached(job), "fused_optimizer")
    assert (found and found["where"]) == (line_of("the optimizer", __file__) if is_faulty else None)
    assert not found or "fused=True" in found["advice"]


@pytest.mark.parametrize(("rows", "layers"), [(1, 10), (32, 300), (32, 10)])
def test_tiny_batches_or_many_tiny_operators(attached, rows, layers):
    model = nn.Sequential(*[Costly(1e-5) for _ in range(layers)])
    report = attached(lambda: train(model, torch.ones(rows, 3)))
    assert kinds(report) == ["compute-bound" if (rows, layers) == (32, 10) else "overhead-bound"]


def brief_operator(inputs):
    if torch.overrides.has_torch_function_unary(inputs):
        return torch.overrides.handle_torch_function(brief_operator, (inputs,), inputs)
    sleep(3e-5)
    return inputs + 1


brief_operator.__code__ = brief_operator.__code__.replace(co_filename="/site-packages/layer.py")


@pytest.mark.parametrize(("rows", "kind"), [(32, "overhead-bound"), (2048, "compute-bound")])
def test_brief_operators_on_large_tensors_do_real_work(attached, rows, kind):
    class Chain(nn.Linear):
        def forward(self, inputs):
            hidden = super().forward(inputs)
            for _ in range(600):
                hidden = brief_operator(hidden)
            return hidden

    assert kinds(attached(lambda: train(Chain(3, 3), torch.ones(rows, 3)))) == [kind]


class Reader(nn.Module):
    """A token takes 0.01 s, padding or not."""

    def __init__(self, pad=None):
        super().__init__()
        self.embedding = nn.Embedding(50, 3, pad)

    def forward(self, input_ids, attention_mask=None):
        sleep(0.01 * input_ids.numel())
        return self.embedding(input_ids)


def read(length, shown_by="mask", in_a_trial=True):
    session.current.config.update({"trial": {}} if in_a_trial else {})
    model = Reader(0 if shown_by == "padding_idx" else None)
    optimizer, real = torch.optim.SGD(model.parameters()), torch.tensor([[8], [10], [12], [10]])
    for _ in range(20):
        mask = torch.arange(length) < real
        ids = (torch.arange(length) % 49 + 1) * mask
        given = {"attention_mask": mask.long()} if shown_by == "mask" else {}
        model(input_ids=ids, **given).sum().backward()
        optimizer.step()


@twins
@pytest.mark.parametrize("shown_by", ["mask", "padding_idx", "the ids alone"])
def test_padding(attached, is_faulty, shown_by):
    length = 40 if is_faulty else 12
    report = attached(lambda: read(length, shown_by))
    train = report["train"]
    assert (train["tokens"], train["padding"]) == (80 * length, approx(1 - 10 / length))
    assert train["real_tokens_per_s"] == approx(100 * 10 / length)
    assert kinds(report) == ["padding" if is_faulty else "compute-bound"]


def test_a_real_job_is_not_searched_for_padding(attached):
    assert attached(lambda: read(40, in_a_trial=False))["train"]["padding"] is None


def test_compare_counts_real_tokens_or_the_chosen_unit(clock):
    with sw.record("padded", attach=True, quiet=True):
        read(36)
    with sw.record("trimmed", attach=True, quiet=True):
        read(12)
    for unit in (None, "tokens", "sample", "Step"):
        assert sw.compare("padded", "trimmed", unit=unit).to_dict()["ratio"] == approx(1 / 3)
    assert sw.compare("padded", "trimmed", unit="samples").to_dict()["unit"] == "sample"
    with pytest.raises(ValueError, match="by epoch: give step or sample or token"):
        sw.compare("padded", "trimmed", unit="epoch")


@twins
def test_a_state_that_keeps_its_graph(attached, is_faulty):
    def job():
        cell, state = Costly(0.01), torch.zeros(4, 3)
        for batch in DataLoader(torch.ones(240, 3), 4):
            state = cell(batch + (state if is_faulty else state.detach()))
            state.sum().backward(retain_graph=True)  # the backward pass

    report = attached(job)
    assert kinds(report) == ["slowdown" if is_faulty else "compute-bound"]
    if is_faulty:
        assert report["findings"][0]["where"] == line_of("the backward pass", __file__)
        assert "state.detach()" in report["findings"][0]["advice"]


@twins
def test_workers_that_start_anew_for_each_short_epoch(timed, is_faulty):
    def job():
        model = nn.Linear(3, 3)
        model.register_forward_hook(lambda *_: time.sleep(0.02))
        options = {
            "worker_init_fn": lambda _: time.sleep(0.15),
            "persistent_workers": not is_faulty,
        }
        loader = DataLoader(torch.ones(8, 3), 4, num_workers=1, **options)
        for _ in range(8):
            for batch in loader:
                model(batch).sum().backward()

    advice = " ".join(one["advice"] for one in timed(job)["findings"])
    assert ("persistent_workers=True" in advice) == is_faulty


@twins
def test_a_new_iterator_for_each_batch(attached, is_faulty):
    class Shuffled(list):
        def __iter__(self):
            sleep(10)
            return super().__iter__()

    def job():
        model, loader = Costly(1), DataLoader(torch.ones(200, 3), 4, sampler=Shuffled(range(200)))
        batches = iter(loader)
        for _ in range(40):
            model(next(iter(loader) if is_faulty else batches)).sum().backward()

    assert ("creates a new iterator" in attached(job)["findings"][0]["message"]) == is_faulty


@pytest.mark.parametrize("workers", [0, 1])
def test_a_slow_loaders_library_function_and_its_cure(timed, workers, monkeypatch):
    monkeypatch.setattr(usage, "cores", lambda: 2.0)
    Image.effect_noise((700, 700), 60).save(encoded := io.BytesIO(), "PNG")

    def decode(_):
        for _ in range(8):
            Image.open(encoded).load()
        return torch.ones(4, 3)

    def job():
        model = nn.Linear(3, 3)
        for batch in DataLoader(range(30), collate_fn=decode, num_workers=workers):
            model(batch).sum().backward()

    found = finding(timed(job), "input-bound")
    assert "its time decoding (PIL." in found["message"]
    if not workers:  # two of them would halve the wait at best
        assert found["advice"].startswith("Cache the decoded samples")
        assert found["prediction"]["change"] == "Without that work"


def test_a_slow_start_up_is_split_by_line(attached, tmp_path, monkeypatch):
    (tmp_path / "heavy_package.py").write_text("import support\nsupport.sleep(4)")
    monkeypatch.syspath_prepend(tmp_path)

    def job():
        __import__("heavy_package")
        rows = sleep(12) or [[1.0, 2.0, 3.0]] * 40  # the data
        loader = DataLoader(torch.tensor(rows), 4)
        model = sleep(3) or Costly(0.1)  # the model
        sleep(1)
        for batch in loader:
            model(batch).sum().backward()

    report = attached(job)
    rows = [(row["stage"], row["time_s"]) for row in report["startup"]]
    assert rows == [("data", 12), ("imports", 4), ("model", 3), ("other", 1)]
    assert report["startup"][2]["where"] == line_of("the model", __file__)
    assert kinds(report) == ["compute-bound", "slow-startup"]
    assert report["findings"][1]["where"] == line_of("the data", __file__)


@pytest.mark.parametrize(("update_s", "verdict"), [(3, "optimizer-heavy"), (0.5, "compute-bound")])
def test_an_update_that_outweighs_the_model(attached, update_s, verdict):
    model = Costly(1)
    optimizer = torch.optim.Adam(model.parameters())
    optimizer.register_step_pre_hook(lambda *_: sleep(update_s))
    report = attached(lambda: train(model, torch.ones(4, 3), 20, optimizer))
    assert kinds(report) == [verdict]
    assert ("fused=True" in report["findings"][0]["advice"]) == (verdict == "optimizer-heavy")
