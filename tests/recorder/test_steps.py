import copy
import dataclasses
import itertools
import math
import pickle
from collections import namedtuple

import numpy as np
import pytest
from support import counts

import stepwatch as sw
from stepwatch._recorder.batch_sizes import batch_size


class Resettable:
    """An iterator in the old style: `next` and `reset`, and nothing else."""

    def __init__(self, waits, clock=None):
        self.waits, self.clock, self.at, self.resets = waits, clock, 0, 0

    def next(self):
        if self.at == len(self.waits):
            raise StopIteration
        if self.clock:
            self.clock.sleep(self.waits[self.at])
        self.at += 1
        return self.at

    def reset(self):
        self.at, self.resets = 0, self.resets + 1


def test_a_step_is_the_wait_and_the_body(clock, recorded):
    def job():
        clock.sleep(5)
        for _ in range(2):
            for _ in sw.steps(clock.loader(10, wait=1)):
                clock.spend("forward", 2)
                clock.spend("optimizer", 1)
            for _ in sw.steps(clock.loader(2, wait=7), "validation"):
                clock.spend("forward", 1)
        clock.sleep(3)

    report = recorded(job)
    assert report["time_s"] == {
        "startup": 5,
        "data": 20,
        "forward": 40,
        "optimizer": 20,
        "validation": 32,
        "shutdown": 3,
    }
    assert (report["loop_s"], counts(report)) == (112, (20, 20, 160, 2))
    assert report["train"]["step_s"] == {"mean": 4, "p50": 4, "p95": 4, "max": 4}
    assert report["train"]["samples_per_s"] == 2


def test_samples_are_the_sum_of_the_real_sizes(recorded):
    batches = [np.zeros(size) for size in (125, 112, 121, 7)]
    assert counts(recorded(lambda: list(sw.steps(batches)))) == (4, None, 365, 1)


@pytest.mark.parametrize(("size", "samples"), [(None, None), (5, 10), (len, 7), (str, None)])
def test_size_and_unit(recorded, size, samples):
    train = recorded(lambda: list(sw.steps(["abc", "defg"], size=size, unit="tokens")))["train"]
    assert (train["samples"], train["unit"]) == (samples, "tokens")


def test_a_break_ends_the_step_and_the_validation(clock, recorded):
    def job():
        kept = iter(sw.steps(clock.loader(9, wait=2), "validation"))
        for step, _ in enumerate(sw.steps(clock.loader(9, wait=1))):
            if step == 4:
                break
            clock.spend("forward", 1)
            next(kept)
        clock.sleep(30)

    report = recorded(job)
    assert report["train"]["steps"] == 4
    assert report["time_s"]["validation"] == 8
    assert report["train"]["step_s"]["max"] == 2


def test_a_wrapper_in_a_wrapper_counts_once(recorded):
    assert counts(recorded(lambda: list(sw.steps(sw.steps([np.zeros(2)] * 3))))) == (3, None, 6, 1)


def test_the_mean_wait_leaves_out_the_first_batch_and_reset_clears_it(clock):
    source = Resettable([100, 1, 3], clock)
    wrapped = sw.steps(source)
    assert math.isnan(wrapped.mean_wait_s)
    wrapped.next()
    assert math.isnan(wrapped.mean_wait_s)
    assert (next(wrapped), wrapped.next(), wrapped.mean_wait_s) == (2, 3, 2)
    with pytest.raises(StopIteration):
        wrapped.next()
    wrapped.reset()
    assert math.isnan(wrapped.mean_wait_s)
    assert (source.resets, list(wrapped)) == (1, [1, 2, 3])


def test_an_iterator_that_is_read_in_pieces_is_one_epoch(recorded):
    def job():
        wrapped = sw.steps(iter(range(12)))
        assert [len(list(itertools.islice(wrapped, 5))) for _ in range(3)] == [5, 5, 2]

    assert counts(recorded(job)) == (12, None, None, 1)


@pytest.mark.parametrize("source", [lambda: [1, 2, 3], lambda: Resettable([0, 0, 0])])
def test_limit_and_cycle_give_exactly_that_many(source):
    wrapped = sw.steps(source(), limit=7, cycle=True)
    assert (len(wrapped), list(wrapped)) == (7, [1, 2, 3, 1, 2, 3, 1])
    wrapped.reset()
    assert list(wrapped) == [1, 2, 3, 1, 2, 3, 1]


def test_a_limit_fetches_no_batch_too_many():
    source = iter(range(10))
    wrapped = sw.steps(source, limit=3)
    assert (list(wrapped), list(wrapped), next(source)) == ([0, 1, 2], [3, 4, 5], 6)
    assert (len(sw.steps([1, 2], limit=5)), list(sw.steps([1], limit=0))) == (2, [])


@pytest.mark.parametrize(
    ("source", "cause"),
    [([], "is empty"), (Resettable([]), "is empty"), (iter([1, 2]), "read only once")],
)
def test_cycling_an_empty_or_one_shot_source_is_an_error(source, cause):
    with pytest.raises(ValueError, match=cause):
        list(sw.steps(source, limit=5, cycle=True))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"source": 3}, "iterable"),
        ({"mode": "test"}, "mode"),
        ({"limit": -1}, "limit"),
        ({"limit": 1.5}, "limit"),
        ({"size": 0}, "size"),
        ({"start": "3"}, "start"),
    ],
)
def test_bad_arguments_are_named(arguments, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        sw.steps(**{"source": [1], **arguments})


def test_the_wrapper_has_what_its_source_has_and_no_more():
    class Loader(list):
        epoch = 0

    source = Loader([1, 2])
    wrapped = sw.steps(source)
    wrapped.epoch = 3
    assert (source.epoch, len(wrapped), wrapped[1], wrapped.count(2)) == (3, 2, 2, 1)
    assert isinstance(wrapped, Loader)
    for name in ("__next__", "next", "sampler", "__call__"):
        assert not hasattr(wrapped, name)
    assert not hasattr(sw.steps(iter([])), "__len__")
    assert not hasattr(sw.steps([1], cycle=True), "__len__")


def test_the_wrapper_can_be_copied_and_pickled():
    wrapped = sw.steps([1, 2], limit=3, cycle=True)
    assert list(copy.deepcopy(wrapped)) == list(pickle.loads(pickle.dumps(wrapped))) == [1, 2, 1]


@dataclasses.dataclass
class Example:
    inputs: object
    note: str = "train"


def array(*shape):
    return np.zeros(shape)


@pytest.mark.parametrize(
    ("batch", "size"),
    [
        (array(8, 3), 8),
        ((array(8, 3), array(8)), 8),
        ([array(8, 3), array(8), array(8, 2)], 8),
        ((array(8, 3), array(8, 3), array(8, 3)), 8),
        ({"x": array(8, 3), "y": array(8), "step": 3, "scale": array()}, 8),
        ({"text": ["a", "b", "c"], "label": [0, 1, 0]}, 3),
        (({"ids": array(8, 5)}, array(8)), 8),
        (Example(array(8, 3)), 8),
        (namedtuple("Pair", "x y")(array(8, 3), array(8)), 8),
        (["a", "b", "c"], 3),
        ([array(n) for n in (5, 7, 3)], 3),
        ([array(n, 2) for n in range(1, 9)], 8),
        (([array(5), array(7)], array(2)), 2),
        (([array(3, 9, 9)] * 6, array(6)), 6),
        ([{"text": "a", "label": 1}] * 5, 5),
        ({"a": 1, "b": 2}, None),
        ((array(20, 8), array(8)), None),
        ([array(3, 9, 9)] * 6, None),
        ([array(20, 8), array(21, 8), array(22, 8)], None),
        (("a sentence", 1), None),
        ("a sentence", None),
        (7, None),
        (array(), None),
        (object(), None),
    ],
)
def test_a_size_is_found_or_unknown_and_never_guessed(batch, size):
    assert batch_size(batch) == (-1 if size is None else size)
