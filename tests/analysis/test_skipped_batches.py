"""Batches that are fetched and dropped, on the fake clock. A batch takes a second to load."""

import itertools

import pytest
import torch
from support import counts, finding, kinds, line_of
from torch_parts import busy, learn, loader, make, steps_of

from stepwatch._analysis.table import thread_reader
from stepwatch._recorder import session


@pytest.mark.parametrize("runs_out", [True, False])
def test_a_resume_is_no_part_of_a_step(attached, runs_out):
    def job():
        model, optimizer = make()
        for step, batch in enumerate(loader(4 * (72 if runs_out else 99))):
            if step < 60:
                continue  # resumes
            learn(model, optimizer, batch)
            if step == 71 and not runs_out:
                break

    report = attached(job)
    assert (busy(report), counts(report)) == (steps_of(12) | {"startup": 60}, (12, 12, 48, 1))
    found = finding(report, "skipped-batches")
    assert (found["cost_s"], found["where"]) == (60, line_of("resumes", __file__))
    assert "60 batches, once" in found["message"]
    assert "slow-startup" not in kinds(report)


@pytest.mark.parametrize("piece_records", [1 << 15, 50])
def test_a_filter_in_the_loop(attached, monkeypatch, piece_records):
    monkeypatch.setattr(thread_reader, "PIECE_RECORDS", piece_records)

    def job():
        model, optimizer = make()
        for step, batch in enumerate(loader(4 * 157)):
            if step % 4:
                continue
            learn(model, optimizer, batch)
            session.current.flusher.flush()

    report = attached(job)
    assert (busy(report), counts(report)) == (steps_of(40) | {"other": 117}, (40, 40, 160, 1))
    found = finding(report, "skipped-batches")
    assert (found["cost_s"], "117 batches, on 39 occasions" in found["message"]) == (117, True)


def gathering(model, optimizer):
    gathered = []
    for batch in loader(4 * 36):
        gathered.append(batch)
        if len(gathered) < 3:
            continue
        learn(model, optimizer, torch.cat(gathered))
        gathered.clear()


def queueing(model, optimizer):
    batches = iter(loader(4 * 36))
    queue = list(itertools.islice(batches, 20))
    while queue:
        learn(model, optimizer, queue.pop(0))
        queue += itertools.islice(batches, 1)


@pytest.mark.parametrize("train", [gathering, queueing])
def test_batches_that_are_used_later_are_not_skipped(attached, train):
    report = attached(lambda: train(*make()))
    assert (busy(report)["data"], report["train"]["samples"]) == (36, 144)
    assert "skipped-batches" not in kinds(report)
