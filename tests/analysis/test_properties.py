"""What holds for any loop. The loops are drawn at random, and run on the fake clock."""

import dataclasses
import glob

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from pytest import approx
from support import counts, sleep
from torch_parts import evaluate, learn, loader, make

import stepwatch as sw
from stepwatch._analysis.process import ProcessReader, Readers, read_process
from stepwatch._analysis.table import thread_reader
from stepwatch._api.report import read_report
from stepwatch._findings import findings_of, ledger
from stepwatch._recorder import faults, session
from stepwatch._runfile import folders

few = settings(max_examples=10, phases=[Phase.generate], suppress_health_check=list(HealthCheck))


@dataclasses.dataclass
class Loop:
    trainings: int
    epochs: int
    batches: int
    has_loader: bool
    is_marked: bool
    validates_every: int
    flushes_every: int

    def run(self, flush):
        step = 0
        for _ in range(self.trainings):
            model, optimizer = make()
            for _ in range(self.epochs):
                batches = loader(4 * self.batches) if self.has_loader else [None] * self.batches
                for batch in sw.steps(batches, size=4) if self.is_marked else batches:
                    learn(model, optimizer, batch)
                    sleep((step := step + 1) % 3)
                    if step % self.validates_every == 0:
                        evaluate(model, loader(8))
                    if step % self.flushes_every == 0:
                        flush()


loops = st.builds(
    Loop,
    trainings=st.integers(1, 2),
    epochs=st.integers(1, 3),
    batches=st.integers(8, 16),
    has_loader=st.booleans(),
    is_marked=st.booleans(),
    validates_every=st.integers(4, 30),
    flushes_every=st.integers(2, 9),
)


@pytest.fixture(autouse=True)
def flushed_by_the_loop_alone(monkeypatch):
    """Pieces end with chunks, so a flush by the real clock would change the example."""
    monkeypatch.setattr("stepwatch._recorder.flusher.Flusher._rest", rest_until_stopped)


def rest_until_stopped(flusher):
    while not flusher._stopping:
        flusher._alarm.acquire()


def rows_of(table):
    """The usual pace is left out: it is that of the rows nearby in the same piece."""
    columns = {name: one.tolist() for name, one in vars(table.steps).items() if name != "usual_ns"}
    times, cells = {}, table.times.cells()
    for row, node, ns in zip(cells.row, cells.node, cells.ns, strict=True):
        key = row, table.tree.paths[node]
        times[key] = times.get(key, 0) + ns
    return columns, {key: ns for key, ns in times.items() if ns}


@few
@given(loops, st.sampled_from([1, 100, 400]))
def test_a_run_fed_in_pieces_gives_the_table_of_the_run_read_whole(clock, loop, records):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(thread_reader, "PIECE_RECORDS", records)
        with sw.record(quiet=True, attach=True) as run:
            session.current.flusher.flush()
            (path,) = glob.glob(f"{run.path}/*.swr")
            follower = ProcessReader(path, is_live=True)
            loop.run(lambda: (session.current.flusher.flush(), follower.read()))
        followed = follower.read().table
    whole = read_process(path).table
    assert len(whole) == loop.trainings * loop.epochs * loop.batches
    assert rows_of(followed) == rows_of(whole)
    assert sum(whole.times.totals(in_loop=True).values()) == (
        whole.steps.cycle_end[-1] - whole.steps.start[0]
    )


def test_rounds_of_several_optimizers_stay_whole_from_piece_to_piece(attached, monkeypatch):
    def job():
        learners = [make() for _ in range(3)]
        for step in range(120):
            for model, optimizer in learners:
                learn(model, optimizer)
            sleep(step % 3)
            if step % 10 == 0:
                session.current.flusher.flush()

    monkeypatch.setattr(thread_reader, "PIECE_RECORDS", 1)
    assert counts(attached(job))[:2] == (120, 120)


PHASES = ["data", "forward", "backward", "other", "validation", "checkpoint", "sync", "upload"]
costs = st.tuples(
    st.sampled_from(PHASES),
    st.sampled_from([0.3, 1, 5, 30]),  # seconds
    st.sampled_from([1, 1, 7, 20]),  # every so many steps
    st.sampled_from([(0, 200), (0, 200), (100, 200), (60, 110)]),  # in these steps
)


@settings(few, max_examples=25)
@given(st.lists(costs, min_size=1, max_size=5))
def test_no_second_is_in_two_findings(clock, planted):
    clock.is_sampled = True
    with sw.record(quiet=True) as run:
        for step in sw.steps(range(200), size=1):
            clock.spend("forward", 1)
            for phase, seconds, every, (first, last) in planted:
                if first <= step < last and step % every == 0:
                    clock.spend(phase, seconds)
    job, claims, claim = run.report()._job, [], ledger.Ledger.claim

    def noting(self, phase, *seconds):
        before = self.left(phase)
        taken = claim(self, phase, *seconds)
        claims.append((phase, before - self.left(phase)))
        return taken

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ledger.Ledger, "claim", noting)
        found = findings_of(job, faults.report)
    assert sum(one.cost_s or 0 for one in found) <= sum(c.sum() for _, c in claims) + 1e-6
    for phase in job.loop_time_s:
        claimed = sum((each for name, each in claims if name == phase), np.zeros(200))
        assert np.minimum(claimed, job.training.table.seconds_of(phase)) == approx(claimed)


@few
@given(loops, st.sampled_from([1, 100]))
def test_a_report_that_keeps_up_with_its_run_is_that_of_the_run_read_at_its_end(
    clock, loop, records
):
    readers = Readers()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(thread_reader, "PIECE_RECORDS", records)
        with patch.context() as in_blocks:
            in_blocks.setattr(thread_reader, "BLOCK_PIECES", 3)
            with sw.record(quiet=True, attach=True) as run:

                def keep_up():
                    session.current.flusher.flush()
                    readers.catch_up(folders.files_of(run.path))

                loop.run(keep_up)
                read_report(run.path, readers.read)
            followed = read_report(run.path, readers.read)
        whole = sw.load(run.path)
    assert rows_of(followed._job.first.table) == rows_of(whole._job.first.table)
    assert followed.to_dict() == whole.to_dict()
