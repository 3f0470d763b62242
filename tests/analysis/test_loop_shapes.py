"""Loops that no loader, optimizer or trainer describes, on the fake clock: so, exactly."""

import threading

import pytest
import torch
from pytest import approx
from support import counts, finding, kinds, line_of, sleep, verdict
from torch import nn
from torch_parts import Model, SlowBackward, busy, evaluate, learn, loader, make, steps_of

import stepwatch as sw


def here(text):
    return line_of(text, __file__)


def slowly(seconds, value):
    sleep(seconds)  # a helper
    return value


class LanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(7, 3)

    def forward(self, tokens):
        sleep(2)
        return SlowBackward.apply(self.embedding(tokens))


def random_text():
    sleep(3)  # the batch function
    return torch.randint(7, (4, 10))


class Walk:
    """An environment with no library behind it. A step takes 5 s, and an episode 4 steps."""

    def reset(self):
        self.steps = 0
        return torch.ones(3)

    def step(self, action):
        sleep(5)  # the environment
        self.steps += 1
        return torch.rand(3), 1.0, self.steps == 4


def test_a_batch_function_is_data(attached):
    def job():
        model = LanguageModel()
        optimizer = torch.optim.SGD(model.parameters(), 1e-3)
        tokens = random_text()
        for step in range(6):
            if step % 3 == 2:
                evaluate(model, (random_text() for _ in range(2)))
            for _ in range(4):
                loss = model(tokens).sum() / 4
                tokens = random_text()
                loss.backward()
            optimizer.step()

    report = attached(job)
    assert (counts(report), report["train"]["tokens"]) == ((24, 6, 96, None), 960)
    spent = {"data": 72, "forward": 48, "backward": 96, "validation": 20}
    assert busy(report) == spent | {"startup": 3}
    assert (verdict(report), report["findings"][0]["where"]) == (
        "input-bound",
        here("the batch function"),
    )
    assert {what: one["from"] for what, one in report["basis"].items() if what != "plan"} == {
        **dict.fromkeys(("steps", "samples", "data", "validation"), "inferred"),
        "rollout": None,
    }


def test_slices_are_data_and_a_loss_is_forward(attached):
    def job():
        (model, optimizer), inputs = make(), torch.ones(22, 3)
        for _ in range(2):
            for first in range(0, len(inputs), 4):
                batch = slowly(1, inputs[first : first + 4])
                outputs = model(batch)
                loss = slowly(0.5, (outputs - 1).square().mean())
                sleep(7)  # a metric
                loss.backward()
                optimizer.step()

    report = attached(job)
    assert counts(report)[:3] == (12, 12, 44)
    assert busy(report) == steps_of(12) | {"startup": 1, "data": 11, "forward": 30, "other": 84}
    assert finding(report, "slow-line")["where"] == here("a metric")


def in_place(model):
    with torch.no_grad():
        for parameter in model.parameters():
            parameter -= slowly(0.5, 0.1) * parameter.grad


@pytest.mark.parametrize("with_loader", [True, False])
def test_updates_by_hand(attached, with_loader):
    def job():
        model = Model()
        for batch in loader() if with_loader else [torch.ones(4, 3)] * 6:
            model.zero_grad()
            model(batch).sum().backward()
            for parameter in model.parameters():
                parameter.data.add_(parameter.grad, alpha=slowly(0.5, -0.1))

    report = attached(job)
    assert counts(report)[:3] == (6, 6, 24)
    # Without a loader, no record tells the last update from what follows the loop.
    last = {} if with_loader else {"optimizer": 5, "shutdown": 1}
    assert busy(report) == steps_of(6, data=with_loader) | last


def test_accumulated_updates_by_hand_in_a_helper(attached):
    def job():
        model = Model()
        for number, batch in enumerate(loader(), 1):
            model(batch).sum().backward()
            if number % 2 == 0:
                in_place(model)

    report = attached(job)
    assert (counts(report), busy(report)) == ((6, 3, 24, 1), steps_of(6) | {"optimizer": 3})


def test_a_model_of_bare_tensors(attached):
    def job():
        weights, inputs = torch.ones(3, requires_grad=True), torch.ones(40, 3)
        for _ in range(8):
            batch = slowly(1, inputs[torch.randint(40, (4,))])
            loss = slowly(2, SlowBackward.apply(batch @ weights).sum())
            loss.backward()
            weights.data -= slowly(1, 0.1) * weights.grad

    report = attached(job)
    assert counts(report)[:2] == (8, 8)
    assert report["loop_time_s"] == approx(steps_of(8), abs=2)


def test_summed_losses_are_no_validation(attached):
    def job():
        (model, optimizer), loss = make(), 0
        for number, batch in enumerate(loader(96), 1):
            loss = loss + model(batch).sum()
            if number % 4 == 0:
                loss.backward()
                optimizer.step()
                loss = 0

    report = attached(job)
    assert counts(report) == (6, 6, 96, 1)
    assert busy(report) == {"data": 24, "forward": 48, "backward": 96, "optimizer": 6}


def assert_rollouts(report, steps, policy_s):
    parts = {tuple(row["path"]): row["total_s"] for row in report["phases"]}
    assert (parts["rollout", "environment"], parts["rollout", "policy"]) == (5 * steps, policy_s)
    assert report["train"]["environment_steps"] == steps
    assert report["train"]["environment_steps_per_s"] == approx(steps / report["loop_s"])
    assert (verdict(report), report["findings"][0]["where"]) == (
        "rollout-bound",
        here("the environment"),
    )
    assert not {"validation-heavy", "periodic-stall", "slow-line"} & set(kinds(report))
    assert "validation" not in report["time_s"]


@pytest.mark.parametrize("switches_modes", [True, False])
def test_collecting_and_then_learning(attached, switches_modes):
    def job():
        (policy, optimizer), world = make(), Walk()
        state = world.reset()
        for _ in range(5):
            policy.train(not switches_modes)
            states = []
            for _ in range(16):
                with torch.no_grad():
                    action = policy(state).argmax()
                states.append(state)
                state, _, _ = world.step(action.item())
            policy.train()
            for batch in torch.stack(states).split(8):
                learn(policy, optimizer, batch)

    report = attached(job)
    assert counts(report)[:3] == (10, 10, 80)
    assert_rollouts(report, 80, 160)


def test_acting_once_and_learning_from_a_buffer(attached):
    def job():
        (policy, optimizer), target, world, buffer = make(), Model(), Walk(), []
        state = world.reset()
        for _ in range(12):
            with torch.no_grad():
                action = policy(state).argmax()
            state, _, _ = world.step(action)
            buffer.append(state)
            batch = slowly(1, torch.stack([buffer[-1]] * 8))
            with torch.no_grad():
                wanted = target(batch)
            (policy(batch) - wanted).sum().backward()
            optimizer.step()

    report = attached(job)
    assert counts(report)[:3] == (12, 12, 96)
    assert busy(report) == steps_of(12) | {"forward": 48, "rollout": 84}
    assert_rollouts(report, 12, 24)


def test_a_policy_that_acts_with_gradients_on(attached):
    def job():
        (policy, optimizer), world = make(), Walk()
        for _ in range(6):
            state, is_over, chances = world.reset(), False, []
            while not is_over:
                choice = torch.distributions.Categorical(logits=policy(state))
                action = choice.sample()
                chances.append(choice.log_prob(action))
                state, _, is_over = world.step(action.item())
            returns = slowly(9, torch.arange(4))
            (torch.stack(chances) * returns).sum().backward()
            optimizer.step()

    report = attached(job)
    assert counts(report)[:3] == (6, 6, 24)
    assert busy(report) == {"forward": 54, "backward": 96, "optimizer": 6, "rollout": 168}
    assert_rollouts(report, 24, 48)


def generated(model, tokens):
    for _ in range(5):
        with torch.no_grad():
            chosen = model(tokens)[:, -1].argmax(-1, keepdim=True)
        tokens = torch.cat([tokens, chosen], 1)
    return tokens


@pytest.mark.parametrize("is_learnt_from", [True, False])
def test_generating_is_a_rollout_if_it_is_learnt_from(attached, is_learnt_from):
    def learning_from_it(model, optimizer, prompt):
        for _ in range(6):
            text = generated(model, prompt)
            learn(model, optimizer, text)

    def printing_it(model, optimizer, prompt):
        for step in range(18):
            learn(model, optimizer, prompt)
            if step % 3 == 1:
                print(generated(model, prompt))

    def job():
        model = LanguageModel()
        train = learning_from_it if is_learnt_from else printing_it
        train(model, torch.optim.SGD(model.parameters(), 1e-3), torch.zeros(4, 2, dtype=torch.long))

    report = attached(job)
    assert busy(report)["rollout" if is_learnt_from else "validation"] == 60
    assert report["train"]["environment_steps"] is None


def fold(samples, pause=0):
    sleep(10)
    model, optimizer = make()
    for _ in range(2):
        for batch in loader(samples):
            learn(model, optimizer, batch)
            with sw.phase("forward"):
                sleep(pause)


def test_models_in_turn_are_judged_alone(attached):
    report = attached(lambda: [fold(80), fold(80, 20), fold(40, 60)])
    assert counts(report) == (100, 100, 400, 6)
    assert kinds(report) == ["compute-bound"]
    found = [(one["start_s"], one["loop_s"], counts(one)) for one in report["trainings"]]
    assert found == [
        (10, 320, (40, 40, 160, 2)),
        (340, 1120, (40, 40, 160, 2)),
        (1470, 1360, (20, 20, 80, 2)),
    ]


def test_a_training_in_each_thread(attached, capsys):
    def job():
        for samples in (80, 40):
            thread = threading.Thread(target=fold, args=[samples])
            thread.start()
            thread.join()
        fold(24)

    report = attached(job)
    assert counts(report) == (72, 72, 288, 6)
    assert [one["train"]["steps"] for one in report["trainings"]] == [40, 20, 12]
    assert "Hang" not in capsys.readouterr().err


def test_an_ordinary_job_is_one_training(attached):
    report = attached(lambda: fold(80))
    (only,) = report["trainings"]
    assert (only["train"], only["findings"]) == (report["train"], report["findings"])


@pytest.mark.parametrize("way", ["a pass", "a peek", "a kept iterator"])
def test_a_loader_that_feeds_no_model_is_a_slow_line(attached, way):
    def job():
        (model, optimizer), other = make(), loader(4000)
        kept = iter(other)
        next(iter(other))
        for step, batch in enumerate(loader(160)):
            learn(model, optimizer, batch)
            for _ in range(40 if step % 10 == 5 else 0):
                if way == "a pass":
                    list(loader(4))
                else:
                    next(iter(other) if way == "a peek" else kept)

    report = attached(job)
    assert counts(report) == (40, 40, 160, 1)
    assert busy(report) == steps_of(40) | {"startup": 1, "other": 160}
    assert (verdict(report), report["findings"][0]["cost_s"]) == ("slow-line", 160)
    assert "periodic-stall" not in kinds(report)


def test_line_shares_add_up(attached):
    def batches():
        for step in range(100):
            sleep(0.59)  # many short waits
            sleep(41 * (step == 50))  # one long wait
            yield torch.ones(4, 3)

    def job():
        for _ in sw.steps(batches()):
            with sw.phase("forward"):
                sleep(1)

    report = attached(job)
    lines = {row["where"]: row["time_s"] for row in report["lines"] if row["phase"] == "data"}
    assert lines == {here("many short waits"): approx(59), here("one long wait"): approx(41)}
    assert "about 60% of the wait" in finding(report, "input-bound")["message"]


def test_a_rollout_leads_only_if_the_model_does_not_hold_the_loop(attached):
    def job():
        (policy, optimizer), world = make(), Walk()
        state = world.reset()
        for _ in range(12):
            with torch.no_grad():
                action = policy(state).argmax()
            state, _, _ = world.step(action)
            for _ in range(3):
                learn(policy, optimizer, torch.stack([state] * 8))

    assert kinds(attached(job)) == ["compute-bound", "rollout-bound"]


class Wrapped(torch.nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, state):
        return self.inner(state.view(-1, 3)).view(state.shape)


def solve(field, state):
    field = Wrapped(field)
    sleep(1)
    state = state * 1
    for _ in range(4):
        state = state + field(state)
    return state


@pytest.mark.parametrize(("shape", "samples"), [((5, 3), 200), ((15,), None)])
def test_a_solver_that_wraps_its_model_anew_for_each_call(attached, shape, samples):
    def job():
        model = torch.nn.Linear(3, 3)
        optimizer = torch.optim.SGD(model.parameters(), 0.0)
        with torch.no_grad():
            solve(torch.nn.Identity(), torch.ones(shape))
        for step in range(40):
            solve(model, torch.ones(shape)).sum().backward()
            optimizer.step()
            if step % 10 == 5:
                with torch.no_grad():
                    solve(model, torch.ones(shape))

    report = attached(job)
    assert counts(report)[:3] == (40, 40, samples)
    assert report["time_s"]["validation"] == approx(4)
    assert "data" not in report["time_s"]


def test_layers_that_only_a_method_for_testing_calls_are_validation(attached):
    def job():
        model = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Linear(3, 1))
        optimizer = torch.optim.SGD(model.parameters(), 0.0)
        for step in range(20):
            model.train()
            model(torch.ones(8, 3)).sum().backward()
            optimizer.step()
            if step % 5 == 2:
                model.eval()
                model[1](model[0](torch.ones(1, 3)))

    assert counts(attached(job))[:3] == (20, 20, 160)
