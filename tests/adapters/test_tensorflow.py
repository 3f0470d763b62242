import pytest
from support import assert_shares, counts, plain_outcome, run_planted, script, stepwatch

import stepwatch as sw


@pytest.mark.parametrize(
    ("style", "epochs", "split"),
    [
        ("function", 2, {"compute", "compile"}),
        ("eager", 2, {"forward", "backward", "optimizer"}),
        ("session", None, {"compute"}),
    ],
)
def test_planted_costs_are_found_and_training_is_the_same(style, epochs, split):
    report, own = run_planted("tf_planted.py", style)
    assert_shares(report, own, points=3)
    assert (counts(report), report["notes"]) == ((20, 20, 154, epochs), [])
    assert report["loop_time_s"].keys() == {"data", "validation", "checkpoint", "other", *split}
    assert ("step" in [one["name"] for one in report["compiles"]]) == (style == "function")
    assert own["weights"] == plain_outcome("tf_planted.py", style)["weights"]


def test_a_step_that_is_also_traced_into_a_graph_counts_only_where_it_runs():
    source = """
        import tensorflow as tf

        weight, batches = tf.Variable(1.0), tf.data.Dataset.from_tensor_slices(tf.ones(38)).batch(4)

        @tf.function(input_signature=[tf.TensorSpec([None])])
        def step(batch):
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(weight * batch)
            weight.assign_sub(tape.gradient(loss, weight))

        for _ in range(3):
            for batch in batches:
                step(batch)
            tf.compat.v1.wrap_function(lambda: step(tf.ones(4)), [])
        """
    assert stepwatch("run", "--quiet", "--out", "run", script(source)).returncode == 0
    train = sw.load("run").to_dict()["train"]
    assert (train["steps"], train["samples"]) == (30, 114)
