"""The C hot path and its stand-in in Python, under the same tests."""

import contextlib
import gc
import itertools
import operator
import signal
import sys
import threading
import traceback
import weakref

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import Clock, python, script

from stepwatch._recorder import _hot, pure_python
from stepwatch._recorder.hot_types import ARMED, ON, WAKES_NO_RUN, Tensors
from stepwatch._runfile.records import PackedRows, unpack_rows


@pytest.fixture(params=[_hot, pure_python], ids=["C", "Python"])
def hot(request):
    return request.param


def make_core(hot, capacity=1 << 17):
    core = hot.Core(capacity)
    core.clock, core.state = Clock(), pure_python.ON
    return core


def rows(core, *columns):
    _, _, count, _, packed = core.take()
    unpacked = unpack_rows([PackedRows(packed, count)])
    return list(zip(*(getattr(unpacked, name).tolist() for name in columns), strict=True))


def paths(core):
    by_node = [()]
    for parent, name in core.nodes()[1:]:
        by_node.append((*by_node[parent], name))
    return [by_node[node] for (node,) in rows(core, "node")]


def test_each_record_says_where_the_thread_now_is(hot):
    core = make_core(hot)
    with hot.Span(core, 1, 0, 0):
        core.clock.sleep(2)
        with hot.Span(core, 2, 0, 0):
            core.clock.sleep(3)
    assert paths(core) == [(1,), (1, 2), (1,), ()]
    assert core.own_times() == [0, 2 * 10**9, 3 * 10**9]


def test_spans_may_overlap(hot):
    core = make_core(hot)
    first, second = hot.Span(core, 1, 0, 0), hot.Span(core, 2, 0, 0)
    assert [first.enter(), second.enter(), first.leave(), second.leave()] == [True] * 4
    assert not second.leave()
    assert paths(core) == [(1,), (1, 2), (2,), ()]


def test_deep_recursion_comes_back_to_the_root(hot):
    core = make_core(hot)
    spans = [hot.Span(core, 1 + depth % 2, 0, 0) for depth in range(200)]
    for span in spans:
        span.enter()
    for span in reversed(spans):
        span.leave()
    found = paths(core)
    assert (max(map(len, found)), found[-1]) == (pure_python.MAX_DEPTH, ())


def test_a_full_tree_goes_flat(hot):
    core = make_core(hot)
    spans = [hot.Span(core, name, 0, 0) for name in range(1, 101)]
    for outer in spans:
        for inner in spans:
            with outer, inner:
                pass
    assert len(core.nodes()) <= pure_python.MAX_NODES
    assert paths(core)[-7] == (99,)


def test_marks_keep_extreme_values_and_times_that_go_back(hot):
    core = make_core(hot)
    core.mark(7, 2**32 - 1, -(2**63))
    core.put(5, 9, 3, 2**63 - 1)
    assert rows(core, "time", "op", "subject", "value", "track") == [
        (10**12, 7, 2**32 - 1, -(2**63), 1),
        (5, 9, 3, 2**63 - 1, 0),
    ]


def test_a_full_buffer_says_how_much_it_dropped_and_since_when(hot):
    core = make_core(hot, capacity=3)
    for _ in range(10):
        core.clock.sleep(1)
        core.mark()
    assert core.take()[:4] == (10**12 + 10 * 10**9, 10**12 + 4 * 10**9, 3, 7)
    core.mark()
    assert core.take()[2:4] == (1, 0)


def test_pressure_calls_for_the_flusher_once(hot):
    core, calls = make_core(hot), []
    core.on_pressure = lambda: calls.append(1)
    for _ in range(pure_python.PRESSURE + 10):
        core.mark()
    assert calls == [1]


def test_nothing_is_recorded_while_off_and_a_mark_wakes_an_armed_core(hot):
    core = make_core(hot)
    core.state = pure_python.OFF
    with hot.Span(core, 1, 0, 0):
        pass
    assert paths(core) == []
    core.state, core.wake = pure_python.ARMED, lambda: setattr(core, "state", pure_python.ON)
    with hot.Span(core, 1, 0, 0):
        pass
    assert paths(core) == [(1,), ()]


def test_threads_have_tracks_of_their_own_and_lose_nothing(hot):
    core, together = make_core(hot), threading.Barrier(64)

    def work():
        together.wait()
        for _ in range(200):
            with hot.Span(core, 1, 0, 0), hot.Span(core, 2, 0, 0):
                pass
        together.wait()

    threads, found = [threading.Thread(target=work) for _ in range(64)], []
    for thread in threads:
        thread.start()
    while any(thread.is_alive() for thread in threads):
        found += rows(core, "track", "node")
    found += rows(core, "track", "node")
    for track in range(1, 65):
        assert [node for own, node in found if own == track] == [1, 2, 1, 0] * 200


def test_a_probe_times_the_outermost_call_alone(hot):
    core = make_core(hot)

    class Layer:
        def __call__(self, depth, *, add):
            return self(depth - 1, add=add) + add if depth else 0

    bare = Layer.__call__
    Layer.__call__ = hot.Probe(
        core, bare, hot.Span(core, 1, 8, 8), 5, 6, lambda *_, **__: (0, 42), False
    )
    assert Layer()(3, add=2) == 6
    assert rows(core, "op", "value") == [(5, 42), (6, 0)]
    assert (Layer.__call__.__code__, Layer.__call__.__name__) == (bare.__code__, "__call__")


def test_a_hidden_probe_reads_as_the_function_on_its_class(hot):
    core = make_core(hot)

    def describe(box, _):
        return 0, len(box)

    class Box(list):
        append = hot.Probe(core, list.append, hot.Span(core, 1, 0, 0), 0, 8, describe, True)

    box = Box([0])
    box.append(1)
    assert (box, Box.append) == ([0, 1], list.append)
    assert rows(core, "op", "value") == [(0, 0), (8, 1)]


@pytest.mark.skipif(sys.version_info < (3, 11), reason="there the final traceback is filtered")
def test_a_probe_closes_on_an_exception_and_adds_no_frame(hot):
    core = make_core(hot)

    def fails():
        raise KeyError("mine")

    with pytest.raises(KeyError) as raised:
        hot.Probe(core, fails, hot.Span(core, 1, 0, 0), 5, 6, None, False)()
    assert [frame.name for frame in traceback.extract_tb(raised.tb)][1:] == ["fails"]
    assert rows(core, "op", "node") == [(5, 1), (0, 0)]


def test_a_probe_records_what_its_description_gives_however_it_is_called(hot):
    core = make_core(hot)

    def probe_with(describe):
        return hot.Probe(
            core, lambda *a, **k: (a, k), hot.Span(core, 1, 0, 0), 0, 6, describe, False
        )

    probe = probe_with(lambda *args, **kwargs: (len(args), -len(kwargs)))
    assert probe(7, x=1) == probe.__call__(7, x=1) == ((7,), {"x": 1})
    assert probe(x=7, y=8) == ((), {"x": 7, "y": 8})
    assert rows(core, "subject", "value")[1::2] == [(1, -1), (1, -1), (0, -2)]
    with pytest.raises(ZeroDivisionError):
        probe_with(lambda: 1 / 0)()


def advised(hot, core, function, advice, unadvised=0):
    hot.advise(probe := hot.Probe(core, function), advice, unadvised)
    return probe


def test_an_advice_sees_the_call_and_may_change_its_arguments_and_its_result(hot):
    def advice(number):
        return 10 * (yield (number + 1,), {})

    probe = advised(hot, make_core(hot), abs, advice, unadvised=2)
    assert [probe(-3) for _ in range(3)] == [3, 3, 20]


def test_an_advice_is_told_of_an_error_and_cannot_hold_it_back(hot):
    told = []

    def advice(_):
        try:
            yield
        except pure_python.CallFailed as failure:
            told.append(failure.error)
        return "no result"

    with pytest.raises(StopIteration) as raised:
        advised(hot, make_core(hot), next, advice)(iter([]))
    assert (told, raised.value.__context__) == ([raised.value], None)


@pytest.mark.parametrize("when", ["at the call", "before", "after", "after an error"])
def test_a_failing_advice_costs_one_fault_and_leaves_no_span_open(hot, when):
    core, calls, faults = make_core(hot), [], []
    core.on_fault = faults.append
    core.mark()

    def function():
        calls.append(1)
        return {}["mine"] if when == "after an error" else "result"

    def advice():
        hot.Span(core, 1, 1, 0).enter()
        if when != "before":
            with contextlib.suppress(pure_python.CallFailed):
                yield
        raise ValueError

    probe = advised(hot, core, function, len if when == "at the call" else advice)
    with pytest.raises(KeyError) if when == "after an error" else contextlib.nullcontext():
        assert probe() == "result"
    assert (calls, len(faults), core.inside(1)) == ([1], 1, False)


def test_no_callback_of_the_core_can_fail_a_call_but_ctrl_c_gets_through(hot):
    core, faults = make_core(hot), []
    core.on_fault, core.observer, core.on_edge = faults.append, len, len
    assert hot.Probe(core, abs, hot.Span(core, 1, 0, 0), 5, 6, len)(-1) == 1
    assert (len(faults), rows(core, "op")) == (5, [(5,), (6,)])
    with pytest.raises(KeyboardInterrupt):
        advised(hot, core, abs, lambda _: signal.default_int_handler(2, None))(1)


def test_a_probe_in_a_cycle_is_collected(hot):
    held = []
    held.append(advised(hot, make_core(hot), abs, held.append))
    reference = weakref.ref(held[0])
    del held
    gc.collect()
    assert reference() is None


def test_a_span_works_in_an_exit_stack_and_is_freed_without_the_collector(hot):
    core = make_core(hot)
    references = sys.getrefcount(core)
    with contextlib.ExitStack() as stack, hot.Span(core, 1, 0, 0):
        stack.enter_context(hot.Span(core, 2, 0, 0))
    assert paths(core) == [(1,), (1, 2), (2,), ()]
    assert sys.getrefcount(core) == references


action = st.tuples(
    st.sampled_from(["enter", "enter", "leave", "mark", "sleep"]),
    st.integers(0, 5),
    st.integers(-(2**63), 2**63 - 1),
)


@given(st.lists(action, max_size=150))
def test_c_and_python_write_the_same_bytes(actions):
    def play(hot):
        core, seen = make_core(hot, capacity=100), []
        core.observer = lambda *mark: seen.append(mark)
        for verb, name, value in actions:
            if verb == "sleep":
                core.clock.ns += value % 10**10
            else:
                target = core if verb == "mark" else hot.Span(core, name, 1 << name, 2 << name)
                seen.append(getattr(target, verb)(name, name * 1000, value))
        return core.take(), core.nodes(), core.own_times(), core.seen, core.inside(6), seen

    assert play(_hot) == play(pure_python)


def test_a_guest_records_on_the_track_that_is_lent_or_on_none(hot):
    core = make_core(hot)
    core.track()
    core.shared_bits, core.is_helper = 4, lambda: True
    lent, inner, blocked = hot.Span(core, 1, 4, 0), hot.Span(core, 2, 0, 0), hot.Span(core, 3, 0, 4)

    def helper():
        with inner, blocked:
            pass

    def visit():
        (thread := threading.Thread(target=helper)).start()
        thread.join()

    visit()
    with lent:
        visit()
    assert rows(core, "track", "node") == [(1, 1), (1, 2), (1, 1), (1, 0)]


class Tensor:
    def __init__(self, *shape):
        self.shape = shape


def test_a_memo_asks_once_for_each_place_subject_and_mode():
    core, asked, modes = make_core(_hot), [], [True]

    def describe(frame, args, kwargs):
        asked.append(frame.f_lineno)
        return 0, 0, (len(asked), 1 if len(args) > 1 else "inputs", False)

    tensors = Tensors(lambda: modes[0], Tensor, lambda _: False, None)
    memo = _hot.Memo(core, describe, 2, True, tensors)
    probe = _hot.Probe(core, lambda *_, **__: None, _hot.Span(core, 1, 0, 0), 5, 0, memo, False)
    model, other = (type("Model", (), {"training": True})() for _ in range(2))
    for subject in (model, model, other, model):
        probe(subject, Tensor(4, 9))
    for inputs in (Tensor(1), Tensor(3), [], Tensor(), Tensor(2, 1 << 20)):
        probe(model, inputs=inputs)
    for change in ("place", None, "grad", "training", "epoch", None):
        modes[0] ^= change == "grad"
        model.training ^= change == "training"
        core.memo_epoch += change == "epoch"
        assert memo(model, Tensor(7))[0] == (0 if change else 7)
    marks = [row[1:] for row in rows(core, "op", "subject", "value") if row[0]]
    new, known = (0, 0), (4, 1 | 9 << 46)
    assert marks == [new, known, new, known, new, (3, 3), new, new, (2, 5)]


def test_a_memo_that_counts_down_asks_again_when_the_count_is_out():
    core, asked = make_core(_hot), []

    def describe(frame, args, kwargs):
        asked.append(step)
        core.countdown = 3
        return 0, 1, (1, None, True)

    memo = _hot.Memo(core, describe, 1, False)
    for step in range(10):  # noqa: B007
        assert memo() == (0, 1)
    assert asked == [0, 4, 8]


def outline_reader(kind):
    return {Tensor: operator.attrgetter("shape"), int: type, str: str}.get(kind)


leaves = st.sampled_from([1, 2, "a", "b", None, (3,), (3, 4)]).map(
    lambda one: Tensor(*one) if type(one) is tuple else one
)
nests = st.recursive(
    leaves,
    lambda parts: st.lists(parts).flatmap(
        lambda own: st.sampled_from([own, tuple(own), dict(enumerate(own))])
    ),
    max_leaves=30,
)


@given(st.lists(st.tuples(nests, st.sampled_from([None, "this", "that"])), max_size=30))
def test_an_outline_cache_answers_as_its_function_would(calls):
    def outline(part):
        if type(part) in (tuple, list, dict):
            return type(part), [*map(outline, part.values() if type(part) is dict else part)]
        return (outline_reader(type(part)) or repr)(part)

    def function(*args, **kwargs):
        return outline(args), [*kwargs], outline(kwargs)

    cache = _hot.OutlineCache(function, outline_reader)
    for nest, keyword in calls:
        args, kwargs = ((), {keyword: nest}) if keyword else ((nest,), {})
        assert cache(*args, **kwargs) == function(*args, **kwargs)


def test_an_outline_cache_asks_only_for_a_new_outline_or_for_none():
    asked = itertools.count()
    cache = _hot.OutlineCache(lambda _: next(asked), outline_reader)
    batches = [[Tensor(8), 1], [Tensor(8), 2], [Tensor(3), 1], [None], [None], [1] * 24, [1] * 24]
    assert [*map(cache, batches)] == [0, 0, 1, 2, 3, 4, 5]


def test_a_span_that_wakes_no_run_is_recorded_only_in_one_that_is_awake(hot):
    core, woken = make_core(hot), []
    core.state, core.wake = ARMED, lambda: woken.append(True)
    span = hot.Span(core, 1, 0, WAKES_NO_RUN)
    assert (span.enter(), woken) == (False, [])
    core.state = ON
    assert span.enter()


def replayer_probe(hot, core, function, asked, **callbacks):
    """Its advice opens a span with the first argument, and marks 7 after it."""
    span = hot.Span(core, 1, 1, 0)

    def advice(size):
        asked.append(size)
        core.repeat(**{"begin": lambda other: other == size, **callbacks})
        span.enter(5, size)
        try:
            yield
        finally:
            span.leave()
        core.mark(7)

    probe = hot.Probe(core, function)
    hot.advise(probe, hot.Replayer(core, advice))
    core.mark()  # nothing is learnt on a thread that has yet to record
    return probe


@given(st.lists(st.sampled_from([8, 8, 8, 3, 0, "nested"]), max_size=40))
def test_a_replayer_records_what_its_advice_would(sizes):
    def record(hot):
        core = make_core(hot)
        probe = replayer_probe(hot, core, lambda size: 1 / next(divisors), [])
        for size in sizes:
            divisors = iter([size != 0])
            outer = hot.Span(core, 2, 0, 0) if size == "nested" else contextlib.nullcontext()
            with outer, contextlib.suppress(ZeroDivisionError):
                probe(3 if size == 3 else 8)
        return rows(core, "node", "op", "subject")

    assert record(_hot) == record(pure_python)


def test_a_replayer_asks_for_each_new_kind_of_call_and_now_and_then():
    core, asked = make_core(_hot), []
    probe = replayer_probe(_hot, core, abs, asked)
    for size in [8, 8, 8, 3] * 10:
        assert probe(size) == size
    assert asked == [8, 3]
    core.memo_epoch += 1
    for _ in range(600):
        probe(8)
    assert asked == [8, 3, 8, 8, 8]


def test_a_replayer_that_counts_down_asks_again_when_the_count_is_out():
    core, asked = make_core(_hot), []
    probe = replayer_probe(_hot, core, abs, asked, counts_down=True)
    core.countdown = 3
    for _ in range(5):
        probe(8)
    assert (len(asked), core.countdown) == (2, 0)


def test_a_replayers_callbacks_see_the_result_and_a_failure_and_cannot_fail_the_call():
    core, told, faults = make_core(_hot), [], []
    core.on_fault = faults.append
    callbacks = {"end": lambda result: told.append(1 / result), "fail": lambda: told.append("!")}
    results = iter([1, 4, 0])
    probe = replayer_probe(_hot, core, lambda _: next(results), [], **callbacks)
    assert [probe(8) for _ in range(3)] == [1, 4, 0]
    with pytest.raises(StopIteration):
        probe(8)
    assert (told, len(faults), core.inside(1)) == ([0.25, "!"], 1, False)
    assert rows(core, "op").count((7,)) == 3


def test_a_replayer_in_a_cycle_is_collected():
    core, owner = make_core(_hot), Tensor()
    owner.probe = replayer_probe(_hot, core, abs, [], fail=owner.__repr__)
    owner.probe(8)
    alive = weakref.ref(owner)
    del owner
    gc.collect()
    assert alive() is None


def test_samples_come_after_each_rest_with_short_turns_until_a_wait_is_cut(hot):
    core, turns, usual = make_core(hot), [], sys.getswitchinterval()

    def wait(blocks, seconds):
        turns.append(round(sys.getswitchinterval() * 1e6))
        return len(turns) == 6

    samples = hot.sample_stacks(core, wait, [60.0] * 5, [threading.get_ident(), 1])
    assert turns == [round(usual * 1e6), 21] * 3
    assert sys.getswitchinterval() == usual
    for _, (own, ended), _, gil_was_held in samples:
        assert sys._getframe().f_code in [code for code, *_ in own]
        assert (ended, gil_was_held) == ([], False)
    assert len(samples) == 2


def test_a_switch_interval_that_the_script_sets_before_a_sample_stays(hot):
    usual = sys.getswitchinterval()
    try:
        hot.sample_stacks(make_core(hot), lambda *_: sys.setswitchinterval(0.002), [0.005], [])
        assert sys.getswitchinterval() == pytest.approx(0.002)
    finally:
        sys.setswitchinterval(usual)


def test_a_look_at_a_threads_stack_keeps_none_of_its_variables_alive(hot):
    # In a process of its own, since other tests leave audit hooks behind.
    source = f"""
        import sys, threading, time, weakref
        from {hot.__name__} import stacks_of

        class Tensor:
            pass

        def look(thread):
            while True:
                stacks_of([thread])

        def use(tensor):
            time.sleep(0)
            return weakref.ref(tensor)

        sys.setswitchinterval(1e-5)
        threading.Thread(target=look, args=[threading.get_ident()], daemon=True).start()
        print(sum(use(Tensor())() is not None for _ in range(3000)))
    """
    survivors = int(python(script(source)).stdout)
    assert survivors == 0
