import pytest
from support import (
    assert_shares,
    counts,
    plain_outcome,
    python,
    run_planted,
    script,
    second_keras_epoch,
    slow,
)

FEEDS = ("arrays", "PyDataset", "generator", "tf.data", "torch loader")


def assert_planted_costs(report, own):
    assert_shares(*second_keras_epoch(report, own), points=3)
    assert (counts(report), report["notes"]) == ((10, 10, 74, 2), [])
    assert report["metrics"].keys() == {"train", "validation"}


@pytest.mark.parametrize("backend", ["tensorflow", "jax", "torch"])
def test_every_feed_on_every_back_end(backend):
    env = {"KERAS_BACKEND": backend}
    cases = plain_outcome("keras_planted.py", env=env)
    for feed in FEEDS:
        report = cases[feed]["report"]
        assert_planted_costs(report, cases[feed])
        assert report["loop_time_s"]["data"] > 0.35 or feed == "arrays"
        assert ("compile" in report["loop_time_s"]) == (backend != "torch") or feed == "tf.data"
        means = [epoch["batch_s"] * 1000 for epoch in report["epochs"]]
        assert cases[feed]["epoch_ms"] == pytest.approx(means, rel=0.1)
        assert cases[feed]["mean_ms"] == pytest.approx(report["train"]["batch_s"] * 1000, rel=0.1)

    assert "validation" in cases["evaluate"]["report"]["time_s"]
    assert counts(cases["fused arrays"]["report"]) == (10, 10, 74, 2)
    # In TensorFlow's graph, only tensors know the batches' sizes, and when unknown data ran out.
    in_a_graph, unknown = backend == "tensorflow", cases["fused, of unknown length"]["report"]
    assert counts(cases["fused tf.data"]["report"]) == (10, 5, None if in_a_graph else 74, 2)
    assert counts(unknown) == ((16, 8, None, 2) if in_a_graph else (10, 5, 74, 2))
    assert any("upper bounds" in note for note in unknown["notes"]) == in_a_graph
    assert ("data" in cases["fused arrays"]["report"]["time_s"]) == (backend != "tensorflow")
    if backend == "tensorflow":
        closing = cases["slow to close"]
        assert closing["report"]["epochs"][1]["time_s"]["data"] >= 0.5
        assert closing["left open"] == 0
    if backend == "jax":  # all steps are queued at once, and take their time afterwards
        report = cases["queued"]["report"]
        assert report["time_s"]["compute"] > 0.5 * report["loop_s"]
        assert cases["queued"]["mean_ms"] * 12 > 500 * report["loop_s"]


@pytest.mark.parametrize("backend", [slow("tensorflow"), "jax", slow("torch")])
def test_an_unchanged_script_learns_the_same(backend):
    env = {"KERAS_BACKEND": backend}
    report, own = run_planted("keras_planted.py", "plain", env=env)
    assert_planted_costs(report, own)
    assert own["weights"] == plain_outcome("keras_planted.py", "plain", env=env)["weights"]


def test_the_callback_prints_survives_a_failure_and_can_be_copied():
    source = """
        import copy, pickle, keras, numpy as np, stepwatch as sw

        def interfere(epoch, logs):
            pickle.loads(pickle.dumps(copy.deepcopy(timing)))
            model.predict(rows, verbose=0)

        def stop(batch, logs):
            assert b"stepwatch" not in pickle.dumps(timing.model)
            model.stop_training = batch == 1

        model = keras.Sequential([keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        rows, timing = np.ones((8, 1)), sw.keras.Callback(verbose=True, quiet=True)
        fail = keras.callbacks.LambdaCallback(on_train_batch_begin=lambda batch, logs: 1 / 0)
        try:
            model.fit(rows, rows, 2, callbacks=[timing, fail], verbose=0)
        except ZeroDivisionError:
            pass
        for other in ({"on_epoch_end": interfere}, {"on_train_batch_end": stop}):
            callbacks = [timing, keras.callbacks.LambdaCallback(**other)]
            model.fit(rows, rows, 2, epochs=2, callbacks=callbacks, verbose=0)
            print(timing.report().to_dict()["train"]["steps"], len(timing.epoch_ms))
    """
    done = python(script(source), env={"KERAS_BACKEND": "jax"})
    assert done.stdout == "8 2\n2 1\n", done.stderr
    printed = [line.split(":")[0] for line in done.stderr.splitlines() if "ms per batch" in line]
    assert printed == ["epoch 1", "epoch 2", "whole run", "epoch 1", "whole run"]


def test_the_plan_of_a_fit_in_a_loop_is_not_called_the_jobs():
    source = """
        import keras, numpy as np, stepwatch as sw

        def fit(run):
            def look(epoch, logs):
                if epoch == 1:
                    print(run.report().to_dict()["progress"]["eta_scope"])

            model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
            model.compile("sgd", "mse")
            callbacks = [keras.callbacks.LambdaCallback(on_epoch_end=look)]
            model.fit(np.ones((64, 4)), np.ones(64), 8, epochs=3, callbacks=callbacks, verbose=0)

        with sw.record(attach=True, quiet=True) as run:
            fit(run)
        with sw.record(attach=True, quiet=True) as run:
            for fold in range(2):
                fit(run)
    """
    done = python(script(source), env={"KERAS_BACKEND": "torch"})
    assert done.stdout.split() == ["job", "training", "training"], done.stderr
