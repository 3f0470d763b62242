"""The shapes that PyTorch loops take, on the real framework, with a fake clock: so, exactly."""

import copy
import io
import itertools
import pickle

import pytest
import torch
from support import counts, finding, sleep, verdict
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, IterableDataset
from torch_parts import Model, Optimizer, busy, evaluate, learn, loader, make, steps_of

import stepwatch as sw


def test_a_plain_loop(attached):
    def job():
        sleep(9)
        model, optimizer = make()
        model.to("cpu")
        for _ in range(2):
            for batch in loader(22):
                learn(model, optimizer, batch.to("cpu"))
            evaluate(model, loader(8))
            torch.save(SlowToSave(), io.BytesIO())
        sleep(3)

    report = attached(job)
    assert report["time_s"] == steps_of(12) | {
        "startup": 9,
        "data": 11,
        "transfer": 0,
        "validation": 12,
        "checkpoint": 10,
        "shutdown": 3,
    }
    assert (counts(report), report["loop_s"]) == ((12, 12, 44, 2), 117)
    assert report["train"]["step_s"]["max"] == 8
    assert [epoch["wall_s"] for epoch in report["epochs"]] == [58.5, 58.5]
    assert "num_workers=0" in finding(report, "input-bound")["advice"]


class SlowToSave:
    def __reduce__(self):
        sleep(5)
        return int, ()


def test_transfer(attached):
    class Far(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            if function is torch.Tensor.to:
                sleep(3)
                return torch.ones(4, 3)
            return super().__torch_function__(function, types, args, kwargs)

    def job():
        model, optimizer = make()
        for batch in loader():
            learn(model, optimizer, batch.as_subclass(Far).to("cpu"))

    assert busy(attached(job)) == steps_of(6) | {"transfer": 18}


def test_a_mode_of_the_jobs_is_shown_only_the_jobs_own_calls(attached):
    class Noting(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            shown.append(function)
            return function(*args, **(kwargs or {}))

    def job():
        model, optimizer = make()
        with Noting():
            for _ in range(20):
                learn(model, optimizer, torch.ones(4, 3))

    shown = []
    job()
    bare, shown = shown, []
    assert counts(attached(job))[:3] == (20, 20, 80)
    assert shown == bare


@pytest.mark.parametrize(("every", "updates"), [(8, 2), (5, 4)])
def test_accumulation(attached, every, updates):
    def job():
        model, optimizer = make()
        for number, batch in enumerate(loader(64), 1):
            model(batch).sum().backward()
            if number % every == 0:
                optimizer.step()
        if 16 % every:
            optimizer.step()

    report = attached(job)
    assert counts(report) == (16, updates, 64, 1)
    assert busy(report) == steps_of(16) | {"optimizer": updates}


@pytest.mark.parametrize("with_loader", [True, False])
def test_a_gan_has_one_step_a_round(attached, with_loader):
    def job():
        (generator, improve_generator), (critic, improve_critic) = make(), make()
        for real in loader() if with_loader else [torch.ones(4, 3)] * 6:
            with torch.no_grad():
                fake = generator(real)
            critic(real).sum().backward()
            critic(fake).sum().backward()
            improve_critic.step()
            critic(generator(real)).sum().backward()
            improve_generator.step()

    report = attached(job)
    assert counts(report) == (6, 6, 24, 1 if with_loader else None)
    expected = {"forward": 60, "backward": 96, "optimizer": 12}
    assert busy(report) == expected | ({"data": 6} if with_loader else {})


@pytest.mark.parametrize("with_loader", [True, False])
def test_a_closure_runs_forward_and_backward_inside_the_optimizer(attached, with_loader):
    calls = []

    def job():
        model = Model()
        optimizer = torch.optim.LBFGS(model.parameters(), max_iter=3, tolerance_grad=-1)
        for batch in loader() if with_loader else [torch.ones(4, 3)] * 6:

            def closure(batch=batch):
                optimizer.zero_grad()
                calls.append(loss := model(batch + len(calls)).square().sum())
                loss.backward()
                return loss

            optimizer.step(closure)

    report = attached(job)
    assert len(calls) > 6
    assert counts(report)[:2] == (6, 6)
    assert (busy(report)["forward"], busy(report)["backward"]) == (2 * len(calls), 4 * len(calls))


@pytest.mark.parametrize("with_loader", [True, False])
@pytest.mark.skipif(not hasattr(torch.amp, "GradScaler"), reason="this scaler needs CUDA")
def test_amp_with_an_update_that_is_skipped(attached, with_loader):
    def job():
        (model, optimizer), scaler = make(), torch.amp.GradScaler("cpu", init_scale=2.0)
        for number, batch in enumerate(loader() if with_loader else [torch.ones(4, 3)] * 6):
            optimizer.zero_grad()
            with torch.autocast("cpu"):
                loss = model(batch).sum() * (torch.inf if number == 2 else 1)
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()

    report = attached(job)
    assert counts(report)[:2] == (6, 5)
    assert busy(report) == steps_of(6, data=with_loader) | {"optimizer": 5}


def test_without_a_loader_the_wait_is_found_and_not_called_zero(attached):
    def job():
        model, optimizer = make()
        model(torch.ones(1, 3))
        sleep(50)
        for _ in range(10):
            learn(model, optimizer)
            sleep(20)

    report = attached(job)
    assert counts(report) == (10, 10, 40, None)
    assert report["time_s"] == steps_of(10, data=0) | {"startup": 52, "other": 180, "shutdown": 20}
    assert (verdict(report), report["findings"][0]["phase"]) == ("slow-line", "other")


def test_without_a_loader_each_micro_batch_is_a_step(attached):
    def job():
        model, optimizer = make()
        for _ in range(5):
            for _ in range(3):
                model(torch.ones(4, 3)).sum().backward()
            optimizer.step()

    report = attached(job)
    assert (counts(report), report["train"]["step_s"]["p50"]) == ((15, 5, 60, None), 6)
    assert busy(report) == steps_of(15, data=0) | {"optimizer": 5}


def test_without_an_optimizer_each_backward_is_a_step(attached):
    def job():
        model = Model()
        for _ in range(5):
            torch.autograd.grad(model(torch.ones(4, 3)).sum(), list(model.parameters()))

    assert counts(attached(job)) == (5, None, 20, None)


def test_a_second_optimizer_takes_over(attached):
    def job():
        model = Model()
        for optimizer in [Optimizer(model), Optimizer(model)]:
            for _ in range(4):
                learn(model, optimizer)

    assert counts(attached(job)) == (8, 8, 32, None)


def without_no_grad(model):
    for batch in loader(8):
        model(batch)


def without_eval(model):
    with torch.inference_mode():
        for batch in loader(8):
            model(batch)


def around_the_module_call(model):
    for batch in loader(8):
        model.forward(batch)


def adversarial(model):
    model.eval()
    for batch in loader(4):
        torch.autograd.grad(model(batch.requires_grad_()).sum(), batch)
    model.train()


def by_slices(model):
    model.eval()
    with torch.no_grad():
        for _ in range(2):
            sleep(0.5)
            model(torch.ones(4, 3))
            sleep(0.5)
    model.train()


VALIDATIONS = {
    "loader": (lambda model: evaluate(model, loader(8)), 6),
    "one batch": (lambda model: evaluate(model, loader(4)), 3),
    "left early": (lambda model: evaluate(model, itertools.islice(loader(), 2)), 6),
    "peeked": (lambda model: evaluate(model, itertools.islice(loader(), 1)), 3),
    "without no_grad": (without_no_grad, 6),
    "without eval": (without_eval, 6),
    "no module call": (around_the_module_call, 6),
    "adversarial": (adversarial, 7),
    "slices": (by_slices, 6),
    "a copy": (lambda model: evaluate(copy.deepcopy(model), loader(8)), 6),
}


@pytest.mark.parametrize("kind", VALIDATIONS)
@pytest.mark.parametrize("place", ["before the work", "after the work", "after the epoch"])
def test_validation_is_found_wherever_it_is(attached, kind, place):
    validate, seconds = VALIDATIONS[kind]

    def job():
        model, optimizer = make()
        for _ in range(2):
            for number, batch in enumerate(loader()):
                if number == 3 and place == "before the work":
                    validate(model)
                learn(model, optimizer, batch)
                if number == 3 and place == "after the work":
                    validate(model)
            if place == "after the epoch":
                validate(model)

    report = attached(job)
    assert busy(report) == steps_of(12) | {"validation": 2 * seconds}
    assert (counts(report), report["train"]["step_s"]["max"]) == ((12, 12, 48, 2), 8)


def test_the_training_loader_may_also_be_evaluated(attached):
    def job():
        (model, optimizer), batches = make(), loader()
        evaluate(model, batches)
        for batch in batches:
            learn(model, optimizer, batch)
        evaluate(model, batches)

    report = attached(job)
    assert busy(report) == steps_of(6) | {"validation": 36}
    assert (counts(report), report["loop_time_s"]["validation"]) == ((6, 6, 24, 1), 18)


def test_a_full_batch_model_that_validates_after_every_step(attached):
    def job():
        model, optimizer = make()
        for _ in range(6):
            learn(model, optimizer)
            evaluate(model, [torch.ones(4, 3)])

    report = attached(job)
    assert busy(report) == steps_of(6, data=0) | {"validation": 12}
    assert report["train"]["step_s"]["max"] == 7


@pytest.mark.parametrize("with_loader", [True, False])
def test_a_teacher_is_part_of_the_step(attached, with_loader):
    def job():
        (student, optimizer), teacher = make(), Model().eval()
        for batch in loader() if with_loader else [torch.ones(4, 3)] * 6:
            with torch.no_grad():
                teacher(batch)
            learn(student, optimizer, batch)

    assert busy(attached(job)) == steps_of(6, data=with_loader) | {"forward": 24}


def test_a_policy_that_acts_is_not_validating(attached):
    def job():
        policy, optimizer = make()
        for _ in range(3):
            with torch.no_grad():
                policy(torch.ones(1, 3))
            for _ in range(4):
                learn(policy, optimizer)

    assert "validation" not in attached(job)["time_s"]


def test_looking_at_the_data_first_is_start_up(attached):
    def job():
        (model, optimizer), batches = make(), loader()
        next(iter(batches))
        sum(batch.mean() for batch in batches)
        for batch in batches:
            learn(model, optimizer, batch)

    report = attached(job)
    assert (busy(report), counts(report)) == (steps_of(6) | {"startup": 7}, (6, 6, 24, 1))


def one_ahead(batches):
    iterator = iter(batches)
    current = next(iterator)
    for following in iterator:
        yield current
        current = following
    yield current


def left_after_three(batches):
    for number, batch in enumerate(batches):
        if number == 3:
            return
        yield batch


@pytest.mark.parametrize(
    ("feed", "expected"),
    [
        (one_ahead, (12, 12, 44, 2)),
        (list, (12, 12, 44, 2)),
        (left_after_three, (6, 6, 24, 2)),
        (lambda batches: itertools.islice(batches, 2, None), (8, 8, 28, 2)),
        (lambda batches: map(torch.cat, zip(batches, loader(), strict=False)), (12, 12, 92, 2)),
        (lambda batches: (next(iter(batches)) for _ in range(3)), (6, 6, 24, None)),
        (lambda batches: [next(iter(batches))] * 5, (10, 10, 40, None)),
        (lambda batches: itertools.islice(itertools.cycle(batches), 9), (18, 18, 68, 2)),
    ],
    ids=["ahead", "listed", "break", "skipped", "zipped", "restarted", "one-batch", "cycled"],
)
def test_counts_however_the_loader_is_read(attached, feed, expected):
    def job():
        model, optimizer = make()
        for _ in range(2):
            for batch in feed(loader(22)):
                learn(model, optimizer, batch)

    assert counts(attached(job)) == expected


def test_sizes_hold_for_time_first_batches_and_iterable_datasets(attached):
    class Stream(IterableDataset):
        def __iter__(self):
            return iter(torch.ones(10, 3))

    def job():
        model, optimizer = make()
        time_first = loader(10, collate_fn=lambda samples: torch.ones(50, len(samples), 3))
        for batch in itertools.chain(time_first, DataLoader(Stream(), batch_size=4)):
            learn(model, optimizer, batch)

    assert counts(attached(job))[:3] == (6, 6, 20)


def test_activation_checkpointing_stays_in_backward(attached):
    def job():
        model, optimizer = make()
        for batch in loader():
            checkpoint(model, batch.requires_grad_(), use_reentrant=True).sum().backward()
            optimizer.step()

    report = attached(job)
    assert (busy(report), counts(report)) == (steps_of(6) | {"backward": 36}, (6, 6, 24, 1))


def test_marks_by_hand_mix_with_automatic_ones(attached):
    def job():
        model, optimizer = make()
        for _ in sw.epochs(2):
            for batch in sw.steps(loader()):
                with sw.phase("forward"):
                    loss = model(batch).sum()
                loss.backward()
                with sw.phase("optimizer"):
                    optimizer.step()
                sw.log(loss=loss)
            evaluate(model, loader(8))
            evaluate(model, sw.steps(loader(8), "validation"))

    report = attached(job)
    assert (busy(report), counts(report)) == (steps_of(12) | {"validation": 24}, (12, 12, 48, 2))
    assert ["forward", "forward"] not in [row["path"] for row in report["phases"]]
    assert "num_workers=0" in finding(report, "input-bound")["advice"]


def test_what_was_made_before_attaching_is_timed_and_detaching_restores_all(attached):
    def patched():
        owners = (nn.Module, torch.Tensor, DataLoader, Optimizer, torch.no_grad, torch.autograd)
        return [dict(vars(owner)) for owner in owners], torch.save, optimizer.step

    model, optimizer = make()
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 2)
    before = patched()

    def job():
        for batch in loader():
            learn(model, optimizer, batch)
            schedule.step()

    report = attached(job)
    assert (busy(report), counts(report)) == (steps_of(6), (6, 6, 24, 1))
    assert patched() == before


@pytest.mark.filterwarnings("ignore")
def test_models_still_copy_pickle_script_and_trace(attached):
    def job():
        model = nn.Sequential(nn.LazyLinear(3), nn.ReLU()).to(torch.float32)
        optimizer = torch.optim.Adam(model.parameters())
        learn(model, optimizer)
        assert b"stepwatch" not in pickle.dumps((model, optimizer, torch.save))
        ones = torch.ones(4, 3)
        for twin in (
            copy.deepcopy(model),
            torch.jit.script(model),
            torch.jit.trace(model, ones),
            torch.fx.symbolic_trace(model),
        ):
            assert torch.equal(twin(ones), model(ones))
        assert torch.equal(torch.jit.script(without_gradient)(ones), ones.double())
        learn(*make())

    assert busy(attached(job))["forward"] == 2


def without_gradient(inputs):
    with torch.no_grad():
        return inputs.to(torch.float64)


def test_a_wrapped_loader_is_the_bare_one(attached):
    def order(wrap):
        torch.manual_seed(0)
        wrapped = wrap(DataLoader(range(20), batch_size=3, shuffle=True))
        assert (len(wrapped), len(wrapped.sampler), hasattr(wrapped, "set_epoch")) == (7, 20, False)
        return [batch.tolist() for _ in range(2) for batch in wrapped], torch.rand(1)

    expected, found = order(lambda bare: bare), []
    attached(lambda: found.append(order(sw.steps)))
    assert found == [expected]


def test_an_unknown_version_loses_only_what_cannot_be_seen(attached, monkeypatch, capsys):
    monkeypatch.delenv("STEPWATCH_STRICT")
    monkeypatch.delattr(torch.utils.data.dataloader, "_BaseDataLoaderIter")

    def job():
        model, optimizer = make()
        for batch in loader():
            learn(model, optimizer, batch)

    report = attached(job)
    assert (counts(report), busy(report)["backward"]) == ((6, 6, 24, None), 24)
    assert "lines that make the batch" in report["basis"]["data"]["why"]
    (warning,) = capsys.readouterr().err.splitlines()
    assert warning.endswith("not measured: data")
