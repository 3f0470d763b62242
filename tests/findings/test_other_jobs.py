"""Slow samples, loops that only infer, scripts without a loop, and the queue's time limit."""

import time
from pathlib import Path

import pytest
import torch
from support import finding, kinds, latest, line_of, script, sleep, stepwatch, verdict
from torch.utils.data import DataLoader, Dataset, Subset
from torch_parts import Model, learn, loader, make

import stepwatch as sw
from stepwatch._recorder import session


class Files(Dataset):
    def __len__(self):
        return 120

    def __getitem__(self, index):
        Path(f"{index}.txt").touch()
        with open(f"{index}.txt"):
            sleep(60 if index in (17, 98) else 0.01)
        return torch.ones(3)


@pytest.mark.parametrize("data", [Files(), Subset(Files(), range(8, 120))])
def test_slow_samples_are_named_by_their_own_index_and_path(attached, data):
    def job():
        model, optimizer = make()
        for batch in DataLoader(data, 4, shuffle=True, generator=torch.Generator().manual_seed(0)):
            learn(model, optimizer, batch)

    report = attached(job)
    found = sorted(tuple(one.values()) for one in report["slow_samples"])
    assert found == [(17, "17.txt", 60), (98, "98.txt", 60)]
    assert (verdict(report), "input-bound" in kinds(report)) == ("slow-samples", False), report[
        "findings"
    ]


def test_slow_samples_in_workers():
    source = """
        import time, torch

        class Rows(torch.utils.data.Dataset):
            def __len__(self):
                return 200

            def __getitem__(self, index):
                time.sleep(1.5 if index in (17, 98) else 0)
                return torch.ones(3)

        model = torch.nn.Linear(3, 1)
        torch.manual_seed(0)
        for batch in torch.utils.data.DataLoader(Rows(), 4, shuffle=True, num_workers=2):
            model(batch).sum().backward()
    """
    stepwatch("run", script(source))
    assert sorted(one["index"] for one in latest()["slow_samples"][:2]) == [17, 98]


@pytest.mark.parametrize("has_a_loader", [True, False])
def test_a_loop_that_only_infers_has_steps(attached, has_a_loader):
    def job():
        model = Model().eval()
        with torch.no_grad():
            for batch in loader(48) if has_a_loader else torch.ones(12, 4, 3):
                model(batch)

    report = attached(job)
    assert (report["train"]["steps"], report["train"]["samples"]) == (12, 48)
    assert (report["time_s"]["forward"], report["time_s"].get("validation", 0)) == (24, 0)
    assert verdict(report) != "too-little-data"


def test_a_script_without_a_loop_gets_its_time_by_line():
    stepwatch("run", script("import time\ntime.sleep(0.2)\ntime.sleep(3)  # slow\n"))
    report = latest()
    assert (verdict(report), report["verdict"]["where"]) == ("slow-line", line_of("slow", "job.py"))


@pytest.mark.parametrize(("limit_s", "is_too_short"), [(450, True), (1200, False)])
def test_a_limit_before_the_end_is_a_deadline(clock, recorded, monkeypatch, limit_s, is_too_short):
    seen = []
    monkeypatch.setenv("SLURM_JOB_END_TIME", str(round(time.time()) + limit_s))

    def job():
        for step in sw.steps(range(100)):
            clock.spend("forward", 10)
            if step == 19:
                clock.spend("checkpoint", 0.001)
            if step == 30:
                session.current.flusher.flush()
                seen.append(sw.load().to_dict())

    assert "deadline" not in kinds(recorded(job))
    assert seen[0]["progress"]["deadline_s"] == pytest.approx(limit_s - 310, abs=15)
    assert ("deadline" in kinds(seen[0])) == is_too_short
    if is_too_short:
        found = finding(seen[0], "deadline")
        assert "at about step 4" in found["message"]
        assert "About 0:04:" in found["message"]
        assert "--time=0:" in found["advice"]
