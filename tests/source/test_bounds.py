"""The length of a job, as read from its loops: on the real framework, with a fake clock."""

import argparse
import collections
import dataclasses
import gc
import itertools
import math
import runpy
import textwrap
import threading
import types
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader
from tqdm import tqdm, trange

import stepwatch as sw
from stepwatch._recorder import bounds, run_state, session
from stepwatch._recorder.loop_frames import LoopFrames
from stepwatch._source import trees
from stepwatch._source.bounds.totals import Stage


@pytest.fixture
def run(clock, monkeypatch):
    """Runs a script, and returns the note that stands at each of its ticks, and their number."""
    notes, note = [], session.note

    def keep(one):
        if one.KIND == "bounds":
            notes.append(one)
        note(one)

    monkeypatch.setattr(session, "note", keep)
    numbers = itertools.count()

    def run_script(source, step_s=1.0, **more):
        weight = torch.ones(1, requires_grad=True)

        def loss():
            clock.sleep(step_s)
            return weight.sum()

        given = {
            "args": argparse.Namespace(epochs=3, steps=10, dry_run=False, cap=None),
            "loader": DataLoader(torch.zeros(20, 3), 4),
            "stream": lambda n=5: (i for i in range(n)),
            "loss": loss,
            "optimizer": types.SimpleNamespace(step=lambda: None),
            **{one.__name__: one for one in (torch, itertools, math, tqdm, trange, DataLoader)},
            "sw": sw,
            "np": np,
            **more,
        }
        path = Path(f"train{next(numbers) or ''}.py").resolve()
        path.write_text(textwrap.dedent(source).lstrip("\n"))
        notes.clear()
        with sw.record(quiet=True, attach=True):
            runpy.run_path(str(path), given, "__main__")
        run_state.part(bounds.LoopSteps).catch_up()
        by_tick, ticks = (
            {note.done or 1: note for note in notes},
            run_state.part(bounds.LoopSteps).done,
        )
        standing = map(by_tick.get, range(1, ticks + 1))
        return list(itertools.accumulate(standing, lambda old, new: new or old)), ticks

    yield run_script
    trees.tree_of.cache_clear()


COUNTED = {
    "epochs of a loader": """
        for epoch in range(args.epochs):
            for batch in loader:
                loss().backward()
        """,
    "a function for each epoch, and a break that is off": """
        def train(args, model, loader, epoch):
            model.train()
            for i, batch in enumerate(loader):
                loss().backward()
                if i % 2 == 0:
                    if args.dry_run:
                        break
        def main():
            model = torch.nn.Identity()
            for epoch in range(1, args.epochs + 1):
                model.train()
                train(args, model, loader, epoch)
                for batch in loader:
                    pass
        main()
        """,
    "methods": """
        class Trainer:
            epochs = 2
            def __init__(self):
                self.config = {"sizes": [7, 9]}
            def step(self):
                loss().backward()
            def fit(self):
                for self.epoch in range(self.epochs):
                    for _ in range(self.config["sizes"][1]):
                        self.step()
        Trainer().fit()
        """,
    "a resume": """
        start = 4
        for epoch in range(start, 7):
            for batch in loader:
                loss().backward()
        """,
    "a resume from the loop's own variable": """
        step = 4
        for step in range(step, 17):
            loss().backward()
        """,
    "a resume that skips": """
        for epoch in range(3):
            for i, batch in enumerate(loader):
                if epoch == 0 and i < 2:
                    continue
                loss().backward()
        """,
    "slices": """
        data, labels = torch.zeros(50, 2), np.zeros(50)
        for epoch in range(int(math.ceil(len(labels) / 20))):
            for i in range(0, data.size(0) - 1, min(8, data.shape[0])):
                loss().backward()
        """,
    "one name for all loops": """
        for _ in range(3):
            for _ in range(4):
                _, _ = loss().backward(), None
        """,
    "zip and islice": """
        for epoch in range(2):
            for i, (a, b) in zip(itertools.count(), zip(itertools.islice(loader, 4), loader)):
                loss().backward()
        """,
    "count with a break": """
        for step in itertools.count(1):
            loss().backward()
            if step == args.steps:
                break
        """,
    "bars in the headers": """
        for epoch in trange(3, disable=True):
            for batch in tqdm(loader, desc=f"epoch {epoch}"):
                loss().backward()
        """,
    "bars in variables": """
        epochs = trange(3)
        for epoch in epochs:
            bar = tqdm(enumerate(loader), total=len(loader), desc=f"epoch {epoch}")
            for i, batch in bar:
                loss().backward()
                bar.set_postfix(i=i)
        """,
    "a loader made in the header": """
        for epoch in range(2):
            for batch in DataLoader(torch.zeros(9), 2):
                loss().backward()
        """,
    "while": """
        step = 3
        while step < args.steps:
            loss().backward()
            step += 1
        """,
    "while, counting down first": """
        left = 12
        while left > 0:
            left -= 2
            loss().backward()
        """,
    "a break at the bottom, and accumulation": """
        done, most, only_evaluates = 0, 6, False
        while True:
            if done == 0 and only_evaluates:
                break
            for micro in range(4):
                loss().backward()
            optimizer.step()
            done += 1
            if done > most:
                break
        """,
    "a break at the top": """
        done = 2
        while True:
            if args.steps >= 0 and done >= args.steps:
                break
            loss().backward()
            done = done + 1
        """,
    "a counter on self": """
        class Trainer:
            def run(self, config):
                self.done = 0
                while True:
                    self.learn()
                    self.done += 1
                    if config.steps is not None and self.done >= config.steps:
                        break
            def learn(self):
                loss().backward()
        Trainer().run(args)
        """,
    "tokens against a float": """
        tokens, size = 0, 64
        while tokens < 1e3:
            loss().backward()
            tokens += 2 * size
        """,
    "whole passes until a count": """
        step = 0
        while step < 12:
            for batch in loader:
                loss().backward()
                step += 1
        """,
    **{
        f"epochs, or {most} steps": f"""
        step = 0
        for epoch in range(4):
            for batch in loader:
                loss().backward()
                step += 1
                if step >= {most}:
                    break
            if step >= {most}:
                break
        """
        for most in (3, 12, 100)
    },
    "endless passes, and a return": """
        def train():
            step = 0
            while True:
                for batch in stream():
                    step += 1
                    loss().backward()
                    if step == 13:
                        return
        train()
        """,
    "a counter that is handed to each epoch": """
        def train(step):
            for batch in loader:
                loss().backward()
                step += 1
                if step >= 7:
                    break
            return step
        step = 0
        for epoch in range(5):
            step = train(step)
            if step >= 7:
                break
        """,
    "a cap on each pass": """
        for epoch in range(3):
            for i, batch in enumerate(loader):
                if i == 3:
                    break
                loss().backward()
                if args.cap is not None and i > args.cap:
                    break
        """,
    "a dry run": """
        dry_run = True
        for epoch in range(3):
            for batch in loader:
                loss().backward()
                if dry_run:
                    break
        """,
    "folds": """
        def fit():
            step = 0
            while step < 4:
                for batch in loader:
                    loss().backward()
                step += 1
        for seed in [7, 8, 9]:
            fit()
        """,
    "a critic that takes several passes": """
        for batch in loader:
            for _ in range(3):
                loss().backward()
            loss().backward()
        """,
    "a grid of settings": """
        for rate, model in itertools.product(np.arange(2), [torch.nn.ReLU(), torch.nn.Tanh()]):
            for batch in loader:
                loss().backward()
        """,
    "an exception that ends the job": """
        step = 0
        try:
            for epoch in range(1000):
                for batch in loader:
                    loss().backward()
                    step += 1
                    if math.isnan(step):
                        raise ValueError(step)
                    if step >= 12:
                        raise StopIteration
        except StopIteration:
            pass
        """,
    "three passes on each batch": """
        for epoch in range(3):
            for batch in loader:
                loss().backward()
                loss().backward()
                torch.autograd.grad(weight := loss(), weight)
                loss().backward()
        """,
    "one of two ways to run backward": """
        for i in range(12):
            if (i + 1) % 4:
                loss().backward()
            else:
                loss().backward()
        """,
    "a range around steps": """
        for epoch in range(10):
            for batch in sw.steps(loader):
                loss().backward()
                loss().backward()
            for batch in sw.steps(loader, "validation"):
                pass
        """,
    "marked epochs, a bar and a cap": """
        batches = sw.steps([1, 2, 3, 4, 5, 6], limit=5)
        for epoch in sw.epochs(4, start=1):
            for i, batch in enumerate(tqdm(batches)):
                loss()
                if i == 3:
                    break
        """,
    "steps that cycle": """
        for batch in sw.steps(loader, cycle=True, limit=12):
            loss()
        """,
}


@pytest.mark.parametrize("shape", COUNTED)
def test_a_total_is_exact_from_the_first_tick(run, shape):
    notes, ticks = run(COUNTED[shape])
    assert notes[0].done == 1
    may_skip = shape in ("a resume that skips", "an exception that ends the job")
    assert {(note.total, note.exact, note.at_most) for note in notes} == {(ticks, True, may_skip)}


UNCERTAIN = {
    "one fold of five": """
        for fold in range(5):
            if fold not in [0]:
                continue
            for batch in loader:
                loss().backward()
        """,
    "an early stop that a callee raises": """
        def check(epoch):
            if epoch:
                raise RuntimeError
        try:
            for epoch in range(5):
                for batch in loader:
                    loss().backward()
                check(epoch)
        except RuntimeError:
            pass
        """,
}


@pytest.mark.parametrize("shape", UNCERTAIN)
def test_a_loop_that_can_skip_or_be_left_gives_only_the_most(run, shape):
    notes, _ = run(UNCERTAIN[shape])
    assert {(note.total, note.at_most) for note in notes} == {(25, True)}


def test_a_function_that_is_called_again_on_its_line_is_not_the_whole_job(run):
    notes, _ = run("""
        def fit(steps):
            for step in range(steps):
                loss().backward()
        fit(3); fit(6)
        """)
    assert not any(note.total and note.is_last_stage for note in notes)


def test_a_named_escape_in_an_f_string_is_read(run):
    notes, _ = run('for step in range(4): loss().backward(), f"{step}\\N{DEGREE SIGN}"')
    assert notes[0].total == 4


# Each with the first tick at which its total can be known.
MEASURED = {
    "a stream in each epoch": (
        6,
        """
        for epoch in range(9):
            for batch in stream():
                loss().backward()
        """,
    ),
    "seeds around epochs of a stream": (
        6,
        """
        for seed in (11, 5):
            for epoch in range(4):
                for batch in stream():
                    loss().backward()
        """,
    ),
    "a step now and then, after a while": (
        2,
        """
        for step in range(203):
            if step > 50 and step % 4 == 0:
                loss().backward()
        """,
    ),
    "a function that steps now and then": (
        2,
        """
        def learn(now):
            if now % 3 == 0:
                loss().backward()
        for step in range(60):
            learn(step)
        """,
    ),
    "a phase that trains and one that doesn't": (
        6,
        """
        loaders = {"train": loader, "val": [1, 2]}
        for epoch in range(6):
            for phase in ["train", "val"]:
                for batch in loaders[phase]:
                    if phase == "train":
                        loss().backward()
        """,
    ),
    "a function that is told its phase": (
        6,
        """
        def run_epoch(phase):
            for batch in loader:
                if phase == "train":
                    loss().backward()
        for epoch in range(4):
            for phase in ("train", "val"):
                run_epoch(phase)
        """,
    ),
    "epochs that are skipped": (
        6,
        """
        for epoch in range(6):
            if epoch % 2:
                continue
            for batch in loader:
                loss().backward()
        """,
    ),
    "two passes in each epoch": (
        9,
        """
        for epoch in range(5):
            for batch in loader:
                loss().backward()
            for i in range(3):
                loss().backward()
        """,
    ),
    "a closure": (
        3,
        """
        def twice(closure):
            closure()
            for _ in range(1):
                closure()
        for i in range(8):
            twice(lambda: loss().backward())
        """,
    ),
    "rollouts that a method counts": (
        11,
        """
        class Algorithm:
            def __init__(self):
                self.timesteps, self.epochs = 0, 2
            def collect(self):
                for _ in range(64):
                    self.timesteps += 1
            def train(self):
                for epoch in range(self.epochs):
                    for batch in stream():
                        loss().backward()
            def learn(self, total):
                while self.timesteps < total:
                    self.collect()
                    self.train()
        Algorithm().learn(300)
        """,
    ),
    "updates that are counted now and then": (
        5,
        """
        updates = micro = 0
        while updates < 6:
            loss().backward()
            micro += 1
            if micro % 4 == 0:
                updates += 1
        """,
    ),
}


@pytest.mark.parametrize("shape", MEASURED)
def test_a_total_is_measured_from_the_first_whole_iteration(run, shape):
    known_at, source = MEASURED[shape]
    notes, ticks = run(source)
    assert min(note.done for note in notes if note.total) == known_at
    assert {(n.total, n.exact) for n in notes if n.done >= known_at} == {(ticks, False)}


UNKNOWN = {
    "until solved": """
        for episode in itertools.count(1):
            loss().backward()
            reward = episode * 1.5
            if reward > 20:
                break
        """,
    "a time limit": """
        now = itertools.count().__next__
        while now() < 10:
            for batch in loader:
                loss().backward()
        """,
    "seconds that add up": """
        spent = 0.0
        while spent < 5:
            loss().backward()
            spent += 0.5
        """,
    "patience": """
        bad = 0
        for epoch in itertools.count():
            loss().backward()
            bad += 1
            if epoch < 6:
                bad = 0
            if bad >= 3:
                break
        """,
    "folds that can't be counted": """
        for fold in stream(3):
            for batch in loader:
                loss().backward()
        """,
    "trials in a comprehension": """
        def train(seed):
            for batch in loader:
                loss().backward()
        results = [train(seed) for seed in stream(3)]
        """,
    "a bound that was overwritten": """
        n = 9
        for i in range(n):
            n = 2
            loss().backward()
        """,
    "a sweep over lengths": """
        def train(epochs):
            for epoch in range(epochs):
                loss().backward()
        for n in [2, 20]:
            train(n)
        """,
    "a sweep over batch sizes": """
        for size in (2, 10):
            batches = DataLoader(torch.zeros(20), size)
            for batch in batches:
                loss().backward()
        """,
    "stages that grow": """
        for stage in range(3):
            for step in range(2 * 4**stage):
                loss().backward()
        """,
    "a bound that doubles": """
        steps = 2
        for stage in range(3):
            for step in range(steps):
                loss().backward()
            steps *= 2
        """,
    "trials that map runs": """
        def train(seed):
            for batch in loader:
                loss().backward()
        list(map(train, [1, 2]))
        """,
    "episodes that grow": """
        for episode in range(20):
            for t in range(10_000):
                loss().backward()
                if t >= 3 + episode:
                    break
        """,
    "a generator that trains": """
        def train():
            for batch in loader:
                loss().backward()
                yield
        for epoch in range(2):
            for _ in train():
                pass
        """,
    "no loop": "loss().backward()",
}


@pytest.mark.parametrize("shape", UNKNOWN)
def test_a_bound_that_cant_be_read_gives_no_total(run, shape):
    notes, _ = run(UNKNOWN[shape])
    assert {note.total for note in notes} == {None}


@pytest.mark.parametrize(
    "test", ["math.sqrt(epoch) > 1", "stopper.should_stop", "bad >= 2", "stopper.check()"]
)
def test_early_stopping_gives_the_most_that_it_may_take(run, test):
    notes, ticks = run(f"""
        class Stopper:
            should_stop = False
            def check(self):
                self.should_stop = epoch == 2
                return self.should_stop
        stopper, bad = Stopper(), 0
        for epoch in range(10):
            for batch in loader:
                loss().backward()
            stopper.check()
            bad = bad + 1 if epoch else 0
            if {test}:
                break
        """)
    assert ticks == 15
    assert {(note.total, note.exact, note.at_most) for note in notes} == {(50, True, True)}


def test_a_bar_that_is_updated_by_hand(run):
    notes, _ = run("""
        batches = stream(12)
        with tqdm(total=12) as bar:
            while True:
                if next(batches, None) is None:
                    break
                loss().backward()
                bar.update()
        """)
    assert {note.total for note in notes} == {12}


def test_a_cap_on_epochs_of_unknown_length_is_the_most_until_one_has_ended(run):
    notes, _ = run("""
        step = 0
        for epoch in range(3):
            for batch in stream():
                loss().backward()
                step += 1
                if step >= 1000:
                    break
            if step >= 1000:
                break
        """)
    assert {(note.total, note.at_most) for note in notes[:5]} == {(1000, True)}
    assert {note.total for note in notes[5:]} == {15}


@pytest.mark.parametrize("header", ["range(10_000)", "itertools.count()"])
def test_episodes_of_one_length_are_extrapolated(run, header):
    notes, ticks = run(f"""
        for episode in range(10):
            for t in {header}:
                loss().backward()
                if math.sqrt(t) >= 2:
                    break
        """)
    assert [note.total for note in notes] == [None] * 15 + [ticks] * 35


def test_a_fold_that_stops_early_shortens_the_total(run):
    notes, _ = run("""
        for fold in range(3):
            for epoch in range(4):
                for batch in loader:
                    loss().backward()
                if math.sqrt(epoch) >= 1:
                    break
        """)
    assert [note.total for note in notes] == [60] * 10 + [50] * 10 + [40] * 10
    assert all(note.at_most for note in notes)


@dataclasses.dataclass
class KFold:
    """Stands in for scikit-learn's, which takes seconds to import."""

    n_splits: int

    def split(self, rows):
        return ((rows[2:], rows[:2]) for _ in range(self.n_splits))


KFold.__module__ = "sklearn.model_selection"


@pytest.mark.parametrize("splitter", ["folds", "KFold(n_splits=4)"])
def test_folds_are_counted_by_their_splitter(run, splitter):
    notes, ticks = run(
        f"""
        folds = KFold(4)
        for fold, (chosen, _) in enumerate({splitter}.split(np.zeros(8))):
            for item in chosen:
                loss().backward()
        """,
        KFold=KFold,
    )
    assert {note.total for note in notes} == {ticks}


def test_a_note_says_where_the_job_is(run, clock):
    began = clock.ns
    notes, _ = run(COUNTED["epochs of a loader"])
    assert vars(notes[5]) == {
        "at": began + 6 * 10**9,
        "done": 6,
        "total": 15,
        "exact": True,
        "at_most": False,
        "is_last_stage": True,
        "epoch": 2,
        "epochs": 3,
        "why": "The loops at train.py:1 and train.py:2 run 3 times 5 steps.",
    }
    notes, _ = run(UNKNOWN["folds that can't be counted"])
    assert notes[0].why == "The bound of the loop at train1.py:1 can't be read."


@pytest.mark.parametrize(
    ("shape", "first", "last"),
    [
        ("a function for each epoch, and a break that is off", (1, 3), (3, 3)),
        ("a resume", (5, 7), (7, 7)),
        ("one name for all loops", (1, 3), (3, 3)),
        ("marked epochs, a bar and a cap", (2, 4), (4, 4)),
        ("folds", (1, 4), (4, 4)),
        ("while", (None, None), (None, None)),
        ("a break at the bottom, and accumulation", (None, None), (None, None)),
    ],
)
def test_epochs_are_numbered_from_one(run, shape, first, last):
    notes, _ = run(COUNTED[shape])
    assert [(note.epoch, note.epochs) for note in (notes[0], notes[-1])] == [first, last]


def test_each_stage_has_its_own_total(run):
    notes, _ = run(
        """
        def train(epochs):
            for epoch in range(epochs):
                for batch in loader:
                    loss().backward()
        def tune():
            train(3)
        train(2)
        tune()
        """,
        step_s=0.001,
    )
    assert [(n.total, n.is_last_stage) for n in notes] == [(10, False)] * 10 + [(25, True)] * 15
    assert notes[0].why.endswith("2 times 5 steps, and the training at train.py:8 is not counted.")
    assert "not counted" not in notes[-1].why


def test_a_total_that_the_job_runs_past_is_dropped_at_once(run):
    source = """
        for batch in tqdm(stream(40), total=20):
            loss().backward()
        """
    notes, _ = run(source, step_s=0.001)
    assert [note.total for note in notes] == [20] * 20 + [None] * 20


def test_a_job_that_leaves_its_plan_is_measured_instead(run):
    notes, ticks = run("""
        for epoch in range(6):
            for batch in loader:
                if next(keeps):
                    continue
                loss().backward()
        """, keeps=itertools.cycle([0, 0, 0, 1, 1]))  # fmt: skip
    assert {(note.total, note.exact) for note in notes[3:]} == {(ticks, False)}


def test_a_length_that_differs_by_fold_is_not_called_exact(run):
    notes, _ = run("""
        for fold in range(3):
            data = [0] * (8 + fold // 2)
            for item in data:
                loss().backward()
        """)
    assert (notes[0].total, notes[0].exact) == (24, False)


HEADERS = [
    "range(spy.computed)",
    "range(spy.missing)",
    "range(len(spy))",
    "range(spy)",
    "range(int(spy))",
    "range(spy['n'])",
    "range(spy + 1)",
    "range(min(spy, 2))",
    "range(3 if spy else 9)",
    "range(spy.method())",
    "range(watched.n)",
    "range(table['n'])",
    "range(len(table))",
    "spy",
    "tqdm(spy, disable=True)",
]


@pytest.mark.parametrize("header", HEADERS)
def test_none_of_the_jobs_code_is_run(run, header):
    calls = []

    def noting(result):
        return lambda *_: (calls.append(result), result)[1]

    methods = ("__getattr__", "__len__", "__index__", "__int__", "__getitem__", "__add__", "method")
    members = {name: noting(3) for name in (*methods, "__hash__")}
    members |= {name: noting(True) for name in ("__bool__", "__gt__", "__lt__", "__eq__")}
    members |= {"computed": property(noting(3)), "__iter__": lambda _: iter("abc")}
    members["__class__"] = property(noting(object))
    watched = type("Watched", (), {"n": 7, "__getattribute__": noting(3)})()
    table = type("Table", (dict,), {"__getitem__": noting(3), "__len__": noting(3)})(n=7)
    notes, ticks = run(
        f"""
        for _ in {header}:
            calls.clear()
            loss().backward()
            assert not calls
        """,
        spy=type("Spy", (), members)(),
        watched=watched,
        table=table,
        calls=calls,
    )
    assert {note.total for note in notes} <= {None, ticks}


@dataclasses.dataclass(slots=True)
class Slotted:
    n: int = 6


class Dotted(dict):
    __getattr__ = dict.__getitem__


def absl_flags():
    flags = pytest.importorskip("absl.flags")
    values = flags.FlagValues()
    flags.DEFINE_integer("n", 2, "", flag_values=values)
    values(["train", "--n=6"])
    return values


@pytest.mark.parametrize(
    "make",
    [
        Slotted,
        lambda: Dotted(n=6),
        lambda: types.SimpleNamespace(n=np.int64(6)),
        lambda: type("Config", (), {"n": 6}),
        lambda: collections.namedtuple("Config", "n")(6),
        absl_flags,
        lambda: pytest.importorskip("omegaconf").OmegaConf.create({"a": {"n": 6}}).a,
        lambda: pytest.importorskip("ml_collections").ConfigDict({"n": 6}),
    ],
)
def test_settings_are_read_from_their_storage(run, make):
    notes, _ = run("for _ in range(config.n): loss().backward()", config=make())
    assert notes[0].total == 6


def test_a_fast_loop_is_rarely_looked_at(run, monkeypatch):
    looks, nest_at = [], LoopFrames.nest_at
    monkeypatch.setattr(
        LoopFrames, "nest_at", lambda *a, **k: (looks.append(1), nest_at(*a, **k))[1]
    )
    notes, _ = run("for _ in range(5000): loss().backward()", step_s=0.001)
    assert len({note.done for note in notes}) < 40
    assert len(looks) < 400


def test_no_tensor_is_kept_alive(run):
    gc.disable()
    try:
        run(
            """
            def train():
                for _ in range(3):
                    batch = torch.zeros(3)
                    alive = ref(batch)
                    loss().backward()
                    del batch
                    assert alive() is None
            train()
            """,
            ref=weakref.ref,
        )
    finally:
        gc.enable()


def test_loops_around_the_run_are_not_part_of_it(run):
    for _ in range(2):
        with sw.record(quiet=True):
            for _ in sw.steps([1, 2, 3]):
                assert run_state.part(bounds.LoopSteps)._length._noted.total == 3


def test_a_loop_around_the_run_needs_no_source():
    def job():
        with sw.record(quiet=True):
            for _ in sw.steps([1, 2, 3]):
                assert run_state.part(bounds.LoopSteps)._length._noted.total == 3

    exec("for _ in range(2): job()", {"job": job})


def test_only_the_first_thread_that_trains_is_followed(run):
    notes, ticks = run(
        """
        def other():
            for _ in range(50):
                loss().backward()
        for _ in range(4):
            loss().backward()
            thread = Thread(target=other)
            thread.start()
            thread.join()
        """,
        Thread=threading.Thread,
    )
    assert (ticks, {note.total for note in notes}) == (4, {4})


def test_a_fault_gives_one_warning_and_no_total(run, monkeypatch, capsys):
    monkeypatch.setenv("STEPWATCH_STRICT", "0")
    monkeypatch.setattr(Stage, "observe", lambda *_: 1 / 0)
    notes, ticks = run(COUNTED["epochs of a loader"])
    assert (ticks, {note.total for note in notes}) == (15, {None})
    assert capsys.readouterr().err.count("stepwatch: warning") == 1
