"""On a fake clock: what `watch` and the live line know at given moments."""

import pytest
from pytest import approx

import stepwatch as sw
from stepwatch._analysis.live.live_run import LiveRun
from stepwatch._recorder import session
from stepwatch._views import live, watch_screen
from stepwatch._views.plain_data import plain_data


def without_lines(progress):
    """The two views are asked from different lines."""
    return progress | {"where": None, "hang": progress["hang"] and progress["hang"] | {"stack": []}}


@pytest.fixture
def follow(clock):
    """Runs `job(look)`, and returns what each `look()` saw."""

    def run(job, **options):
        seen = []
        with sw.record("job", quiet=True, **options) as opened:
            followed = LiveRun(opened.path)

            def look():
                session.current.flusher.flush()
                seen.append(now := followed.refresh())
                whole = opened.report().to_dict()["progress"]
                assert without_lines(plain_data(now.progress)) == without_lines(whole)

            job(look)
        return seen

    return run


@pytest.fixture
def steps(clock):
    def job(seconds, at, source=range(100), **options):
        def run(look):
            for done, _ in enumerate(sw.steps(source, **options)):
                if done in at:
                    look()
                clock.spend("forward", seconds(done))

        return run

    return job


@pytest.mark.parametrize("source", [range(90, 100), iter(range(10))])
def test_a_resumed_job_keeps_its_total(follow, steps, source):
    (now,) = follow(steps(lambda _: 1, [1], source, start=90), steps=100)
    assert (now.progress.step, now.progress.steps, now.steps_per_s, now.progress.eta_s) == (
        91,
        100,
        1,
        approx(9),
    )


def test_a_slow_first_step_moves_neither_rate_nor_eta(follow, steps):
    (now,) = follow(steps(lambda done: 1 if done else 100, [4]))
    assert (now.steps_per_s, now.progress.eta_s) == (1, approx(96))


def test_a_lasting_change_of_pace_is_followed(follow, steps):
    (now,) = follow(steps(lambda done: 1 if done < 50 else 2, [70]))
    assert now.progress.eta_s == approx(60)


def test_one_slow_step_is_not_a_change_of_pace(follow, steps):
    (now,) = follow(steps(lambda done: 30 if done == 48 else 1, [50]))
    assert now.progress.eta_s == approx(50)


def test_a_periodic_stall_is_forecast(follow, steps):
    (now,) = follow(steps(lambda done: 11 if done % 20 == 10 else 1, [60]))
    assert now.progress.eta_s == approx(40 + 2 * 10)


def test_without_a_length_there_is_a_rate_and_no_eta(follow, steps):
    (now,) = follow(steps(lambda _: 0.5, [10], iter(range(20))))
    assert (now.progress.steps, now.progress.eta_s, now.progress.eta_range_s) == (None, None, None)
    assert "2.00 steps/s" in live.line(now)
    assert "left" not in live.line(now)


def test_with_accumulation_the_live_line_gives_the_time_for_an_update(follow, clock):
    def job(look):
        for done, _ in enumerate(sw.steps(range(100))):
            if done == 43:
                look()
            clock.spend("forward", 0.5)
            if done % 8 == 7:
                clock.spend("optimizer", 0)

    (now,) = follow(job)
    assert "  4.00 s/update  2.00 steps/s  " in live.line(now)
    assert "rate      4.00 s/update, 2.00 steps/s" in map(str, watch_screen.render(now, True))


def test_a_job_that_outruns_its_plan_has_no_eta(follow, steps):
    (now,) = follow(steps(lambda _: 1, [30]), steps=20)
    assert now.progress.eta_s is None


def test_validation_and_checkpoints_to_come_are_in_the_eta(follow, clock):
    def job(look):
        for epoch in sw.epochs(10):
            for step, _ in enumerate(sw.steps(range(20), size=4)):
                if step == 5 and epoch >= 2:
                    look()
                clock.spend("forward", 1)
                sw.log(loss=epoch)
            with sw.phase("validation"):
                clock.sleep(3)
                if epoch == 4:
                    look()
                clock.sleep(5)
                sw.log(accuracy=0.5)
            clock.spend("checkpoint", 2)

    seen = follow(job)
    for now in seen:
        assert now.progress.eta_s == approx(300 - now.elapsed_s)
        assert now.progress.eta_range_s[0] < now.progress.eta_s < now.progress.eta_range_s[1]
    assert live.line(seen[0]) == (
        "job  epoch 3/10  [5/20]  step 45/200  loss 2  1.00 steps/s  data 0%  0:01:05  "
        "0:03:55 left  (0:03:25 to 0:04:25)  in other"
    )
    assert live.line(seen[3]).endswith("in validation")
    assert live.line(seen[3], 50) == "step 100/200  0:02:23  0:02:37 left  in validation"
    assert live.epoch_line(seen[0], seen[0].closed_epochs[1]) == (
        "epoch 2/10  loss 1, val accuracy 0.5  1.00 s/batch  0:01:00 elapsed  0:04:00 left"
    )


def test_epochs_with_no_steps_give_an_eta(follow, clock):
    def job(look):
        for epoch in sw.epochs(10):
            clock.sleep(4)
            if epoch == 3:
                look()
            clock.sleep(6)

    assert follow(job)[0].progress.eta_s == approx(66)


def test_a_hang_is_judged_by_the_phases_own_history(follow, clock):
    def job(look):
        def linger(phase, seconds):
            with sw.phase(phase):
                clock.sleep(seconds)
                look()

        linger("compile", 500)
        for epoch in sw.epochs(3):
            for step, _ in enumerate(sw.steps(range(20))):
                clock.spend("forward", 0.1)
                if epoch == 2 and step in (3, 9):
                    linger("forward", 9 if step == 3 else 50)
            linger("validation", (100, 120, 700)[epoch])

    seen = [
        (now.progress.phase, now.progress.hang and now.progress.hang.seconds) for now in follow(job)
    ]
    assert seen == [
        ("compile", None),
        ("validation", None),
        ("validation", None),
        ("forward", None),
        ("forward", 50),
        ("validation", 700),
    ]


def test_following_reads_each_byte_once(follow, steps, monkeypatch):
    from stepwatch._runfile.reader import FileReader

    calls, take = [], FileReader._take
    monkeypatch.setattr(FileReader, "_take", lambda *call: calls.append(call) or take(*call))
    seen = follow(steps(lambda _: 1, range(10, 100, 10)))
    records = [content for reader, kind, content in calls if kind == 3 and reader is calls[0][0]]
    assert len(set(records)) == len(records) >= 9
    assert [now.progress.step for now in seen] == list(range(10, 100, 10))
