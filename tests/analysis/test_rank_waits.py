"""Stragglers, missing ranks and attempts, exactly, on a fake clock."""

import contextlib
import time
from pathlib import Path

import numpy as np
import pytest
from pytest import approx
from simulated_ranks import record_ranks
from support import kinds, stepwatch

import stepwatch as sw
from stepwatch._runfile import folders


def costs(ranks=4, steps=100):
    return np.full((ranks, steps), 0.001)


def file_of(rank):
    return next(Path(f) for f in folders.files_of("job") if folders.meta_of(f)["rank"] == rank)


@pytest.mark.parametrize("late", [0, 2])
@pytest.mark.parametrize("waits_in", ["sync", "backward", "forward"])
def test_a_slow_loader_on_one_rank_is_one_finding(clock, late, waits_in):
    data = costs()
    data[late] += 0.03
    loaded = sw.load(record_ranks(clock, data, waits_in=waits_in))
    report = loaded.to_dict()
    (found,) = report["findings"]
    assert (found["kind"], found["rank"], found["phase"]) == ("straggler", late, "data")
    assert found["cost_s"] == approx(3.0, rel=1e-5)
    assert (report["train"]["steps"], report["train"]["samples"]) == (100, 3200)
    assert sum(report["time_s"].values()) == approx(report["wall_s"])
    assert report["ranks"][late]["waited_s"] == 0
    assert loaded.whatif(without_straggler=True).to_dict()["predicted_loop_s"] == approx(3.3, 1e-5)
    both = loaded.whatif(without_straggler=True, faster={"data": 1000}).to_dict()
    assert both["predicted_loop_s"] == approx(3.2, 1e-3)
    assert loaded.whatif(faster={"data": 2}).to_dict()["bound"]


def test_the_ranks_of_a_slow_host_are_named_together(clock):
    data = costs(8)
    data[6:] += [[0.03], [0.031]]
    found = sw.load(record_ranks(clock, data)).to_dict()["findings"][0]
    assert (found["rank"], found["cost_s"]) == (7, approx(3.1, rel=1e-5))
    assert "Also late: rank 6" in found["message"]


def test_a_rank_that_stalls_now_and_then(clock):
    data = costs(steps=201)
    data[1, 5::10] += 0.2
    found = sw.load(record_ranks(clock, data)).to_dict()["findings"][0]
    assert (found["kind"], found["rank"], found["cost_s"]) == ("straggler", 1, approx(4, rel=0.01))


@pytest.mark.parametrize("ranks", [2, 8])
def test_slowness_that_moves_about_blames_no_rank(clock, ranks):
    data = np.random.default_rng(0).exponential(0.02, (ranks, 300))
    report = sw.load(record_ranks(clock, data)).to_dict()
    (found,) = [one for one in report["findings"] if one["kind"] == "straggler"]
    assert found["rank"] is None
    assert found["cost_s"] == approx((data.max(axis=0) - data.mean(axis=0)).sum(), rel=0.03)


def test_balanced_ranks_get_no_alarm(clock):
    data = np.random.default_rng(0).uniform(0, 0.002, (4, 200))
    loaded = sw.load(record_ranks(clock, data))
    assert kinds(loaded.to_dict()) == ["compute-bound"]
    assert loaded.whatif(without_straggler=True).to_dict()["speedup"] == 1


def test_a_checkpoint_on_rank_0_costs_the_job_all_of_its_time(clock):
    (found,) = sw.load(record_ranks(clock, costs(), saves=range(9, 90, 10))).to_dict()["findings"]
    assert (found["kind"], found["rank"], found["cost_s"]) == ("checkpoint-heavy", 0, approx(9))


def test_a_long_run_is_sampled(clock, monkeypatch):
    monkeypatch.setattr("stepwatch._analysis.table.compaction._MOST_COMPARED", 100)
    data = costs(2, 1000)
    data[1] += 0.03
    found = sw.load(record_ranks(clock, data)).to_dict()["findings"][0]
    assert found["cost_s"] == approx(30, rel=1e-5)


@pytest.mark.parametrize(("groups", "samples"), [(2, 1600), (1, 800), (3, 3200)])
def test_ranks_that_share_a_batch_count_it_once(clock, groups, samples):
    report = sw.load(record_ranks(clock, costs(), data_parallel=groups)).to_dict()
    assert report["train"]["samples"] == samples
    assert report["train"]["samples_per_s"] == approx(samples / 3.3)
    assert ("ignored" in str(report["notes"])) == (groups == 3)


def test_missing_and_cut_files_leave_a_report_on_the_rest(clock):
    record_ranks(clock, costs(6), only=[1, 2, 3])
    cut = file_of(2)
    cut.write_bytes(cut.read_bytes()[:500])
    report = sw.load("job").to_dict()
    assert [rank["rank"] for rank in report["ranks"]] == [1, 3]
    assert (report["loop_s"], report["train"]["samples"]) == (approx(3.3), 1600)
    assert "no file of ranks 0, 4-5" in report["notes"][0]
    assert "rank 2 is cut short" in report["notes"][1]


def test_one_rank_has_no_straggler(clock):
    done = stepwatch("whatif", record_ranks(clock, costs(1)), "--without-straggler")
    assert (done.returncode, done.stderr) == (2, "stepwatch: a run of one rank has no straggler\n")


def test_a_requeued_job_goes_on_in_its_folder(clock, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: clock.ns / 1e9)
    monkeypatch.setenv("SLURM_JOB_ID", "77")
    for attempt in range(2):
        monkeypatch.setenv("SLURM_RESTART_COUNT", str(attempt))
        with contextlib.suppress(KeyboardInterrupt), sw.record("train", quiet=True):
            clock.sleep(5)
            for step, _ in enumerate(sw.steps(clock.loader(30))):
                clock.spend("forward", 1)
                if step == 19:
                    clock.spend("checkpoint", 2)
            if not attempt:
                raise KeyboardInterrupt
        clock.sleep(60)
    assert len(folders.all_runs()) == 1
    report = sw.load("train").to_dict()
    lost = [(one["status"], one["down_s"], one["unsaved_s"]) for one in report["attempts"]]
    assert lost == [("interrupted", approx(65), approx(10)), ("finished", None, None)]
    assert "lost: 0:01:15" in str(sw.load())
    assert kinds(report) == ["compute-bound", "checkpoint-heavy"]
