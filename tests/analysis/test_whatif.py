import json

import pytest
from pytest import approx
from support import stepwatch

import stepwatch as sw
from stepwatch._analysis.whatif import queue
from stepwatch._recorder import usage


class Loader:
    """Tells its settings as a DataLoader does."""

    num_workers = 0

    def __init__(self, clock):
        self.clock = clock

    def __iter__(self):
        return self.clock.loader(100, wait=3)


@pytest.fixture
def report(clock):
    def run(loader):
        with sw.record("job", quiet=True) as opened:
            for _ in sw.steps(loader):
                clock.spend("forward", 1)
                clock.spend("backward", 2)
            clock.spend("validation", 50)
        return opened.report()

    return run


@pytest.mark.parametrize(
    ("faster", "seconds"),
    [
        ({"forward": 2}, 600),
        ({"compute": 3}, 450),
        ({"data": 3, "backward": 4, "validation": 2}, 275),
        ({"forward": 0.5}, 750),
    ],
)
def test_without_workers_it_is_arithmetic(report, clock, faster, seconds):
    predicted = report(Loader(clock)).whatif(faster=faster).to_dict()
    assert (predicted["loop_s"], predicted["bound"]) == (650, None)
    assert predicted["predicted_loop_s"] == approx(seconds)
    assert predicted["speedup"] == approx(650 / seconds)
    assert predicted["predicted_range_s"][0] < seconds < predicted["predicted_range_s"][1]


def test_the_range_allows_for_the_caches_that_a_busy_loader_evicts(clock, monkeypatch):
    monkeypatch.setattr("time.thread_time_ns", clock)
    monkeypatch.setattr(usage, "_cpu_ms", lambda: clock() // 10**6)
    with sw.record(quiet=True) as run:
        for _ in sw.steps(clock.loader(100, wait=0.01)):
            clock.spend("forward", 0.001)
            usage.record()

    def predicted(**faster):
        found = run.report().whatif(faster=faster).to_dict()
        return [found["predicted_loop_s"], *found["predicted_range_s"]]

    assert predicted(data=10) == approx([0.2, 0.2 * 0.97 * 0.6, 0.2 * 1.03])
    assert predicted(forward=2) == approx([1.05, 1.05 * 0.97, 1.05 * 1.03])


def test_a_loader_that_cannot_be_seen_into_gives_a_bound_and_says_so(report, clock):
    predicted = report(clock.loader(100, wait=3)).whatif(workers=4)
    assert predicted.to_dict()["predicted_range_s"] == approx([350, 650])
    assert "At most 1.9 times faster" in str(predicted)
    assert "this is only a bound" in str(predicted)


@pytest.mark.parametrize(
    ("workers", "cores", "hand_over_s", "seconds"),
    [
        (1, 8, 0.0, 4 * 100 + 1),  # the loader sets the pace
        (2, 8, 0.0, 4 * 50 + 2),
        (4, 8, 0.0, 4 + 100),  # the model does
        (8, 16, 0.5, 4 + 150),  # and pays for each hand-over
        (4, 2, 0.0, (400 + 100) / 2),  # the cores do
    ],
)
def test_the_queue_model(workers, cores, hand_over_s, seconds):
    setup = queue.Setup(workers, 2, cores, 1.0, 1.0, hand_over_s, hand_over_s)
    waits = queue.replay(setup, [4.0] * 100, [1.0] * 100, [0.0] * 100)
    assert sum(waits) + 100 == approx(seconds, rel=0.01 if cores == 2 else 1e-9)


def test_the_command(report, clock):
    expected = report(Loader(clock)).whatif(faster={"forward": 4}).to_dict()
    done = stepwatch("whatif", "job", "--faster", "forward=2", "--faster", "forward=2", "--json")
    assert json.loads(done.stdout) == expected
    for arguments, cause in [
        ([], "needs --workers"),
        (["--faster", "forward"], "as in forward=2"),
        (["--faster", "forward=0"], "positive factor"),
        (["--faster", "forward=inf"], "positive number"),
        (["--faster", "froward=2"], "no phase 'froward'"),
        (["--workers", "-1"], "--workers"),
    ]:
        done = stepwatch("whatif", *arguments)
        assert (done.returncode, done.stderr.count("\n")) == (2, 1)
        assert cause in done.stderr


def test_a_few_steps_give_no_prediction(report, clock):
    with pytest.raises(ValueError, match="Too little data"):
        report(clock.loader(2, wait=3)).whatif(workers=2)
