"""The causes that a compiler or its flags bring, each beside its mended twin."""

from pytest import approx
from support import SCRIPTS, finding, kinds, line_of, plain_outcome


def settings(report):
    return {one["setting"]: one["where"] for one in report["findings"] if one["setting"]}


def words(report):
    return " ".join(one["message"] for one in report["findings"])


def assert_retraced(report, script, reason):
    found = finding(report, "compile-heavy")
    assert reason in found["message"]
    assert found["where"] == line_of("the step", SCRIPTS / script)
    low, high = found["prediction"]["predicted_range_s"]
    assert low < high < report["loop_s"]


def test_jax():
    reports = plain_outcome(script := "jax_causes.py")
    assert_retraced(reports["value"], script, "`rate` is a Python value that changes")
    assert_retraced(reports["shape"], script, "shape of its argument `inputs`")
    assert_retraced(reports["anew"], script, "created again")
    assert ("recompiled" in words(reports["none"]), settings(reports["none"])) == (False, {})
    # Its step returns only weights, which are gone before a deep queue has made them.
    assert "periodic-stall" not in kinds(reports["none"])
    assert reports["none"]["train"]["step_s"]["p50"] > reports["none"]["train"]["batch_s"] / 4
    for flag in ("jax_disable_jit", "jax_debug_nans"):
        assert settings(reports[flag]).keys() == {flag}
    exact = 2 * 512 * (2 * 256 * 512 + 3 * 512 * 512)
    assert reports["none"]["flops"]["per_step"] == approx(exact, rel=0.03)
    assert [reports[name]["flops"]["per_step"] for name in ("scan", "jax_disable_jit")] == [
        None
    ] * 2


def test_tensorflow_and_keras():
    reports = plain_outcome(script := "tf_causes.py", env={"KERAS_BACKEND": "tensorflow"})
    assert_retraced(reports["retraces"][0], script, "`number` is a Python value that changes")
    assert "recompiled" not in words(reports["retraces"][1])
    flag = {"run_eagerly": line_of("the flag", SCRIPTS / script)}
    assert list(map(settings, reports["eager"])) == [flag, {}]
    assert ["an epoch is only 1 step" in words(one) for one in reports["short_epochs"]] == [
        True,
        False,
    ]
    predicting, mended = reports["predicts"]
    assert "validation" not in predicting["time_s"]
    assert finding(predicting, "slow-line")["where"] == line_of("the prediction", SCRIPTS / script)
    assert "predict" not in words(mended)


def test_torch_compile():
    reports = plain_outcome(script := "torch_recompiles.py")
    assert_retraced(reports["shape"], script, "shape of its argument `inputs`")
    assert_retraced(reports["value"], script, "`depth` is a Python value that changes")
    mended = reports["none"]
    assert (mended["graphs"], "recompiled" in words(mended)) == (1, False)
    costliest = next(row for row in mended["layers"] if row["depth"])
    assert (costliest["model"], costliest["type"]) == ("teacher", "Linear")
    assert "torch.compile" in mended["flops"]["why_unknown"]
