"""Model calls that look like another kind, on the fake clock."""

import pytest
import torch
from support import counts, verdict
from torch_parts import busy, learn, loader, make, steps_of


def test_a_call_in_eval_mode_is_validation_though_gradients_are_on(attached):
    def job():
        (model, optimizer), held_out = make(), torch.ones(4, 3)
        for step in range(12):
            learn(model, optimizer)
            if step % 4 == 3:
                model.eval()
                model(held_out)
                model.train()

    report = attached(job)
    assert busy(report) == steps_of(12, data=0) | {"validation": 3 * 2}
    assert "no backward pass follows" in report["basis"]["validation"]["why"]


def test_a_small_call_before_each_update_is_no_rollout_if_a_loader_feeds_the_job(attached):
    def job():
        (model, optimizer), (teacher, _), anchor = make(), make(), torch.ones(1, 3)
        for batch in loader(48):
            with torch.no_grad():
                teacher(anchor)
            learn(model, optimizer, batch)

    assert busy(attached(job)) == steps_of(12) | {"forward": 2 * 12 * 2}


def shifted(window, newest):
    return torch.cat([window[:, 1:], newest[:, :1]], 1)


def unrolled(model, window):
    for _ in range(3):
        prediction = model(window)
        window = shifted(window, prediction)
    return window


class Scheduler:
    def step(self, slope, state):
        return state + slope, slope


def solved(model, state):
    scheduler = Scheduler()
    for _ in range(3):
        slope = model(state)
        state, _ = scheduler.step(slope, state)
    return state


def parts_of(output):
    return output, output + 1


def drawn(model, point):
    for _ in range(3):
        output = model(point)
        mean, spread = parts_of(output)
        point = mean + spread
    return point


@pytest.mark.parametrize("run", [unrolled, solved, drawn])
def test_a_model_that_feeds_on_its_output_has_no_environment(attached, run):
    def job():
        model, optimizer = make()
        for step in range(12):
            run(model, torch.ones(4, 3)).sum().backward()
            optimizer.step()
            if step % 4 == 1:
                with torch.no_grad():
                    run(model, torch.ones(1, 3))

    report = attached(job)
    assert busy(report) == {"forward": 72, "backward": 144, "optimizer": 12, "validation": 18}
    assert (counts(report)[:3], report["train"]["environment_steps"]) == ((12, 12, 48), None)


def test_a_solver_that_runs_without_gradients_for_the_loss_is_part_of_the_step(attached):
    def job():
        model, optimizer = make()
        for _ in range(8):
            with torch.no_grad():
                fixed_point = solved(model, torch.ones(4, 3))
            model(fixed_point).sum().backward()
            optimizer.step()

    assert busy(attached(job)) == steps_of(8, data=0) | {"forward": 64}


def test_sampling_after_the_training_is_generation_outside_the_loop(attached):
    def job():
        model, optimizer = make()
        for batch in loader(48):
            learn(model, optimizer, batch)
        with torch.no_grad():
            latest = torch.ones(1, 3)
            for _ in range(50):
                output = model(latest)
                latest.fill_(output.max())

    report = attached(job)
    assert busy(report) == steps_of(12) | {"generate": 100}
    assert (report["loop_s"], verdict(report)) == (96, "compute-bound")
