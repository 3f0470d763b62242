"""`explain` on real jobs."""

import json
import sys
from pathlib import Path

import jsonschema
import pytest
from support import script, slow, stepwatch

from stepwatch._runfile.trial_facts import TrialFacts

SCRIPTS = Path(__file__).parent / "scripts"
SLOW, OTHER = SCRIPTS / "slow_models.py", SCRIPTS / "other_jobs.py"


def explain(*arguments):
    done = stepwatch("explain", "--json", *arguments)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def comment_at(where, file):
    assert where.startswith(file.name)
    return file.read_text().splitlines()[int(where.rpartition(":")[2]) - 1].partition("# ")[2]


def time_of(row):
    return row["forward_s"] + row["backward_s"]


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ("time_steps", "slicing"),
        ("loss_by_sample", "python_loop"),
        ("attention", "attention"),
        ("one_hot", "zeros"),
        ("hooks", "hooks"),
        ("recomputed", "recomputation"),
        slow("growing_output", "concatenation"),
        slow("layer_norm", "layer_norm"),
        slow("converted_table", "copies"),
        slow("large_embedding", "dense_embedding"),
        slow("lstm_cell", "recurrent_cell"),
    ],
)
def test_the_first_finding_names_the_line_and_the_cause(model, cause):
    found = explain(SLOW, model)
    first = found["findings"][0]
    assert (first["kind"], first["setting"]) == ("costly-operator", cause)
    assert comment_at(first["where"], SLOW) == f"cause: {model}"
    assert sum(map(time_of, found["lines"])) == pytest.approx(found["step_s"])


@pytest.mark.parametrize("model", ["time_steps", "attention", slow("hooks"), slow("one_hot")])
def test_a_mended_model_gets_no_rewrite(model):
    assert [one["kind"] for one in explain(SLOW, model, "mended")["findings"]] == ["compute-bound"]


@pytest.mark.parametrize("job", ["deep_in_epochs", "stateful_calls"])
def test_a_loop_that_trains_or_hands_a_state_on_cannot_be_stacked(job):
    assert [one["kind"] for one in explain(OTHER, job)["findings"]] == ["compute-bound"]


@pytest.mark.parametrize(
    "job",
    [
        "jax_scan",
        "keras_layer",
        "lightning",
        "inference",
        "after_targets",
        "inner_gradients",
        "ranks",
    ],
)
def test_the_heavy_line_comes_first(job):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    launcher = ["--", *torchrun, "--nproc-per-node", 2] * (job == "ranks")
    found = explain("--budget", "3m", *launcher, OTHER, job)
    first = next(one for one in found["lines"] if one["phase"] != "sync")
    line = job if job in ("jax_scan", "keras_layer") else "wide"
    assert comment_at(first["where"], OTHER) == f"heavy: {line}"
    assert (first["backward_s"] > 0) == (job != "inference")


@pytest.mark.parametrize(
    ("job", "cause"), [("jax_eager_update", "outside_jit"), ("graph_break", "graph_break")]
)
def test_work_that_the_compiler_does_not_see(job, cause):
    (found,) = [one for one in explain(OTHER, job)["findings"] if one["setting"] == cause]
    assert comment_at(found["where"], OTHER) == f"heavy: {job}"


def test_a_librarys_model_has_its_own_lines_and_layers():
    found = explain("--budget", "3m", OTHER, "hugging_face")
    (head,) = [one for one in found["lines"] if one["layer"] == "lm_head"]
    assert head["where"].startswith("modeling_llama.py:")
    assert head["backward_s"] > 0


def test_the_peak_by_kind_and_what_each_step_keeps():
    found = explain("--memory", "24GB", OTHER, "keeps_tensors")
    memory, weights = found["memory"], 4 * (4 * 512 + 512 + 512 * 512 + 512)
    assert (memory["by_kind"]["weights"], memory["limit_bytes"]) == (weights, 24 * 10**9)
    assert sum(memory["by_kind"].values()) == memory["peak_bytes"]
    assert memory["kept"][0]["bytes"] == 4 * 512 * 512
    (growth,) = [one for one in found["findings"] if one["kind"] == "memory-growth"]
    assert comment_at(growth["where"], OTHER) == "heavy: keeps_tensors"
    jsonschema.validate(found, json.loads(stepwatch("schema", "explain").stdout))


def test_a_trial_that_runs_out_of_memory_shows_what_was_alive():
    found = explain(OTHER, "runs_out")
    assert found["findings"][0]["kind"] == "out-of-memory"
    assert found["memory"]["by_kind"]["weights"] == 4 * 2048 * 2049


@pytest.mark.parametrize(
    ("source", "cause"), [("pass", "ended before it had taken"), ("1 / 0", "ZeroDivisionError")]
)
def test_a_script_without_steps_gets_one_line(source, cause):
    done = stepwatch("explain", script(source))
    assert done.returncode == 2
    assert cause in done.stderr.splitlines()[-1]


@pytest.mark.parametrize("scale", [1e-41, slow(1.0)])
def test_denormal_operands_are_seen(scale):
    """Whether they are slow, and so a finding, depends on the processor."""
    source = f"""
        import torch

        model, batch = torch.nn.Linear(256, 256), torch.rand(128, 256) * {scale}
        optimizer = torch.optim.SGD(model.parameters(), 0.0)
        for _ in range(99):
            model(batch).sum().backward()
            optimizer.step()
    """
    found = explain(script(source))
    assert TrialFacts.read(f"{found['path']}/trial").has_denormals == (scale < 1)
    assert scale < 1 or "denormals" not in [one["setting"] for one in found["findings"]]
