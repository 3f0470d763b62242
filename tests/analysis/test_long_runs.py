"""A long run's old steps are merged, and nothing that a report or an export says is lost."""

import csv
import dataclasses
import itertools
import random
from pathlib import Path

import numpy as np
import pytest
from pytest import approx
from simulated_ranks import record_ranks
from support import finding

import stepwatch as sw
from stepwatch._analysis.events.backdated import BatchesMade, Counter, Readings
from stepwatch._analysis.table import compaction, epochs, thread_reader
from stepwatch._analysis.table.step_table import LineSamples
from stepwatch._recorder import flusher, passes, session
from stepwatch._runfile.reader import BatchEnd, FileReader

STEPS = 60_000


def test_merged_steps_keep_their_totals_percentiles_and_stalls(clock, monkeypatch):
    noise = random.Random(0)
    with sw.record(quiet=True):
        for _ in sw.epochs(3):
            for step in sw.steps(range(STEPS // 3), size=4):
                clock.spend("forward", noise.uniform(0.001, 0.002))
                if step % 1000 == 999:
                    clock.spend("upload", 0.5)
    whole = sw.load().to_dict()
    monkeypatch.setattr(compaction, "MOST_ROWS", 16_000)
    report = sw.load()
    merged = report.to_dict()
    assert len(report._job.training.table) < STEPS / 2
    assert merged["time_s"] == approx(whole["time_s"])
    assert merged["train"]["step_s"] == approx(whole["train"]["step_s"], rel=0.01)
    assert [(one["steps"], one["samples"]) for one in merged["epochs"]] == [(20_000, 80_000)] * 3
    stall, exact = (finding(one, "periodic-stall") for one in (merged, whole))
    assert (stall["period_steps"], stall["cost_s"]) == (1000, approx(exact["cost_s"], rel=0.01))
    with open(report.export("csv", "steps.csv")) as file:
        assert [int(row["step"]) for row in csv.DictReader(file)] == [*range(1, STEPS + 1)]


@pytest.fixture
def merging(monkeypatch):
    """Reads the latest run as if it were a hundred times as long."""

    monkeypatch.setattr(flusher, "INTERVAL_S", 3600)  # where rows merge depends on the flushes

    def load(run=None):
        monkeypatch.setattr(compaction, "MOST_ROWS", 4000)
        monkeypatch.setattr(compaction, "_FIRST_ROWS", 1000)
        monkeypatch.setattr(compaction, "_MOST_COMPARED", 500)
        monkeypatch.setattr(thread_reader, "PIECE_RECORDS", 1000)
        report = sw.load(run)
        assert report._job.training.table.steps.is_merged.any()
        return report.to_dict()

    return load


def train(clock, step_s=0.01, epoch=30_000, wait=lambda batch: 0, extra=lambda step: {}):
    def batches():
        for batch in range(epoch):
            clock.sleep(wait(batch))
            if next(fetched) % 1000 == 0:
                session.current.flusher.flush()
            yield batch

    noise, fetched = random.Random(0), itertools.count()
    with sw.record(quiet=True, warmup=1):
        for number in sw.epochs(30_000 // epoch):
            for batch in sw.steps(batches(), size=4):
                clock.spend("forward", step_s * noise.uniform(0.9, 1.1))
                for phase, seconds in extra(number * epoch + batch).items():
                    if seconds:
                        clock.spend(phase, seconds)


@pytest.mark.parametrize(
    ("kind", "job"),
    [
        ("compute-bound", {"step_s": 2e-5, "wait": lambda batch: 1e-5}),
        ("input-bound", {"wait": lambda batch: 0.01}),
        ("periodic-stall", {"epoch": 20, "wait": lambda batch: 0.001 if batch else 0.2}),
        ("periodic-stall", {"extra": lambda step: {"upload": 0.2 * (step % 10 == 9)}}),
        ("passing-stall", {"epoch": 20, "extra": lambda step: {"upload": 300 * (step == 9005)}}),
        ("passing-stall", {"extra": lambda step: {"upload": 0.05 * (9000 < step < 13_000)}}),
        ("slowdown", {"extra": lambda step: {"forward": 0.01 * (step > 9000)}}),
        ("slowdown", {"extra": lambda step: {"forward": 0.02 * step / 30_000}}),
    ],
    ids=[
        "a wait too brief to time",
        "a slow loader",
        "each epoch's first batch",
        "more stalls than stay apart",
        "one stall among many epochs",
        "a slow spell",
        "a jump",
        "a ramp",
    ],
)
def test_merging_changes_no_finding(clock, merging, kind, job):
    train(clock, **job)
    whole, merged = sw.load().to_dict()["findings"], merging()["findings"]
    assert whole[0]["kind"] == kind
    for exact, found in zip(whole, merged, strict=True):
        for key in ("kind", "phase", "severity", "advice", "period_steps"):
            assert found[key] == exact[key]
        assert found["cost_s"] == approx(exact["cost_s"], rel=0.02)
        assert found["step"] == approx(exact["step"], abs=256)  # the steps of a merged row


def test_one_batch_of_unknown_size_leaves_the_samples_unknown_when_merged(clock, merging):
    with sw.record(quiet=True):
        for _ in sw.steps(range(8000), size=lambda step: -1 if step == 2000 else 4):
            clock.spend("forward", 0.01)
    assert sw.load().to_dict()["train"]["samples"] is None
    assert merging()["train"]["samples"] is None


def test_merging_keeps_the_flops_and_the_advice_on_workers(attached, clock, merging):
    import torch

    def collate(samples):
        clock.sleep(0.01)
        return torch.ones(2, 8)

    def job():
        model = torch.nn.Linear(8, 4, bias=False)
        for batch in torch.utils.data.DataLoader(range(16_000), 2, collate_fn=collate):
            model(batch).sum().backward()
            clock.spend("optimizer", 0.01)

    whole, merged = attached(job), merging()
    assert whole["flops"]["per_step"] == merged["flops"]["per_step"] == 2 * (2 * 2 * 8 * 4)
    exact, found = (finding(one, "input-bound") for one in (whole, merged))
    assert found["advice"] == exact["advice"]
    assert "num_workers=0: add workers" in found["advice"]
    assert found["prediction"]["bound"] is None
    for key in ("loop_s", "predicted_loop_s"):
        assert found["prediction"][key] == approx(exact["prediction"][key], rel=0.05)


def test_ranks_are_compared_step_by_step_after_merging(clock, merging):
    noise = np.random.default_rng(0)
    data = noise.exponential(0.004, (2, 9000)) + np.array([[0], [0.02]])
    whole, merged = sw.load(record_ranks(clock, data)).to_dict(), merging("job")
    exact, found = (finding(one, "straggler") for one in (whole, merged))
    assert (found["rank"], found["cost_s"]) == (1, approx(exact["cost_s"], rel=0.05))
    assert found["message"].split(" is ")[0] == exact["message"].split(" is ")[0]


def test_each_of_several_models_keeps_its_own_percentiles(attached, clock, merging):
    import torch

    def job():
        clock.is_sampled = False
        for usual_s in (0.01, 0.02):
            model = torch.nn.Linear(1, 1)
            optimizer = torch.optim.SGD(model.parameters(), 0.0)
            for step in range(4000):
                model(torch.ones(1, 1)).backward()
                clock.spend("optimizer", usual_s * (2 if step % 10 == 9 else 1))
                optimizer.step()
                if step % 1000 == 999:
                    session.current.flusher.flush()

    attached(job)
    merging()
    for one, usual_s in zip(sw.load()._job.trainings, (0.01, 0.02), strict=True):
        times = one.work.step_s
        assert one.training.table.steps.is_merged.any()
        assert (times.p50, times.p95) == approx((usual_s, 2 * usual_s), rel=0.01)


def test_samples_that_are_thinned_again_and_again_keep_their_shares():
    noise, kept = np.random.default_rng(0), LineSamples.empty()
    for day in range(100):
        site = np.where(noise.random(1000) < 0.3, 1, 2) * (day >= 20)
        fresh = LineSamples(site, site, site, site, np.full(1000, 250), site < 0)
        kept = LineSamples.concat([kept, fresh]).at_most(8000)
    assert 2000 <= len(kept) <= 8000
    shares = np.bincount(kept.site, kept.weight) / (100 * 1000 * 250)
    assert shares == approx([0.2, 0.24, 0.56], abs=0.02)


def test_a_worker_keeps_its_totals_and_the_batches_that_a_report_reads(clock, merging):
    train(clock, epoch=30_000)
    merging()
    trainer = sw.load()._job.first
    start, number = trainer.table.steps.start[0], np.arange(30_000)
    end, ns = start + number * 10**7, np.where(number == 15_001, 9 * 10**6, 10**6)
    cpu = Readings(end, np.full(30_000, Counter.CPU_MS), number)
    worker = dataclasses.replace(trainer, batches_made=BatchesMade(end, ns, ns, ns), readings=cpu)
    lean = worker.as_one_of(1000, trainer.table)
    kept = (lean.batches_made.end - start) // 10**7
    assert {*range(1000), 15_001} < set(kept.tolist())
    assert len(kept) < 6000
    assert (len(lean.readings) <= 500, lean.highest(Counter.CPU_MS)) == (True, 29_999)


def test_the_screen_makes_only_the_epochs_that_it_shows(clock, monkeypatch):
    train(clock, epoch=10)
    made, kind = [], epochs.RecordedEpoch
    monkeypatch.setattr(epochs, "RecordedEpoch", lambda **row: made.append(row) or kind(**row))
    report = sw.load()
    assert ".. 2,994 more .." in " ".join(str(report).split())
    assert len(made) < 100
    assert [one["number"] for one in report.to_dict()["epochs"]] == [*range(1, 3001)]


def test_a_pass_is_announced_outside_its_wait(clock, recorded, monkeypatch):
    monkeypatch.setattr(passes, "length_of", lambda source: clock.sleep(1))

    def job():
        for _ in range(3):
            for _ in sw.steps(clock.loader(2, wait=0.25)):
                clock.spend("forward", 1)

    assert recorded(job)["time_s"]["data"] == approx(1.5)


def test_small_chunks_are_read_in_batches_that_end_where_the_file_says(clock, monkeypatch):
    monkeypatch.setattr(flusher, "INTERVAL_S", 3600)
    with sw.record(quiet=True) as run:
        for step in sw.steps(range(3000)):
            clock.spend("forward", 0.5 + step)
            session.current.flusher.flush()
            if step == 0:
                (path,) = Path(run.path).glob("process-*")
                following, live = FileReader(str(path)), []
            if step % 7 == 0:
                live += following.read()
    live, whole = [*live, *following.read()], [*FileReader(str(path)).read()]

    def times_and_ends(found):
        times, ends = [], []
        for one in found:
            ends.append(len(times)) if isinstance(one, BatchEnd) else times.extend(one.time)
        return times, ends

    assert times_and_ends(live) == times_and_ends(whole)
    assert len(whole) < 300
    assert sw.load().to_dict()["time_s"]["forward"] == approx(3000**2 / 2)
