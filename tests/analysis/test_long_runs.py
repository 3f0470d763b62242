"""A long run's old steps are merged, and nothing that a report or an export says is lost."""

import csv
import random

from pytest import approx
from support import finding

import stepwatch as sw
from stepwatch._analysis.table import compaction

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
