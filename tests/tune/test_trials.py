"""Real trials: what they leave behind, and the whole command."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from support import STEPWATCH, latest, line_of, script, stepwatch, wait_for

from stepwatch._analysis.figures import changes_of
from stepwatch._runfile.notes import Settings
from stepwatch._trial import protection
from stepwatch._trial.background import BackgroundProcess
from stepwatch._tune.effects import Effect, Repeatable, effect_of
from stepwatch._tune.trials import TrialError, Trials


@pytest.fixture
def trial(tmp_path_factory):
    def run(source, changes=None, limit_s=300):
        folders = [str(tmp_path_factory.mktemp(name)) for name in ("runs", "temporary")]
        return Trials([sys.executable, script(source)], *folders, {}, protection.choose())(
            changes or {}, 99, limit_s, True
        )

    return run


def mine(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("mine")


def test_a_trial_ends_without_the_scripts_last_words_and_keeps_out_of_trackers(trial):
    source = """
        import atexit, stepwatch as sw, wandb

        assert wandb.init(mode="offline").disabled
        atexit.register(print, "uploaded")
        try:
            for _ in sw.steps(range(500)):
                print("a step")
        finally:
            print("uploaded")
    """
    done = trial(source)
    assert Path(f"{done.job.folder}.log").read_text().splitlines()[-99:] == ["a step"] * 99
    assert done.job.work.steps == 99


LEAVES_A_CHILD = """
    import os, subprocess, sys, time

    child = subprocess.Popen(["sleep", "600"], start_new_session={apart})
    print("pids", os.getpid(), child.pid, flush=True)
    {end}
"""


def pids_in(log):
    return Path(log).read_text().partition("pids")[2].partition("\n")[0].split()


def have_ended(log):
    def is_alive(pid):
        try:
            return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return not any(map(is_alive, pids_in(log)))


@pytest.mark.parametrize(
    ("end", "cause"),
    [
        ("raise MemoryError('no room')", "failed at job.py:6 with MemoryError: no room"),
        ("os.kill(os.getpid(), 9)", "was killed, as when memory runs out"),
    ],
)
@pytest.mark.parametrize("apart", [False, True])
def test_a_crash_is_named_and_leaves_no_process(trial, end, cause, apart):
    with pytest.raises(TrialError, match=cause) as failure:
        trial(LEAVES_A_CHILD.format(apart=apart, end=end))
    wait_for(lambda: pids_in(failure.value.log) and have_ended(failure.value.log))


def test_a_hang_is_ended(trial):
    with pytest.raises(TrialError, match="was still running after 500 ms"):
        trial("import time; time.sleep(600)", limit_s=0.5)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_gives_a_result_and_leaves_no_process(number):
    job = script(LEAVES_A_CHILD.format(apart=True, end="time.sleep(600)"))
    with subprocess.Popen([*STEPWATCH, "tune", "--json", job], stdout=subprocess.PIPE) as tune:
        (log,) = wait_for(lambda: [*filter(pids_in, Path().glob("stepwatch-runs/*/*.log"))])
        tune.send_signal(number)
        found = json.load(tune.stdout)
    assert (tune.returncode, found["interrupted"], found["changed_files"]) == (130, True, [])
    wait_for(lambda: have_ended(log))


@pytest.mark.parametrize("apart", ["True", "True, env={}"])
def test_an_interrupt_while_the_launcher_gets_ready_leaves_no_process(apart):
    def get_ready():
        wait_for(lambda: pids_in("log"))
        raise KeyboardInterrupt

    job = script(LEAVES_A_CHILD.format(apart=apart, end="time.sleep(600)"))
    with open("log", "w") as log, pytest.raises(KeyboardInterrupt):
        BackgroundProcess(300, {}, ".")([sys.executable, job], os.environ, get_ready, log)
    wait_for(lambda: have_ended("log"))


def test_a_fix_is_found_confirmed_and_handed_back():
    source = """
        import os, sys, time
        import stepwatch as sw

        assert sys.argv[1:] == ["--json", "a b"]
        for batch in sw.steps([[0]] * 5000):
            with sw.phase("forward"):
                time.sleep(0.02 if os.environ.get("CUDA_LAUNCH_BLOCKING") else 0.002)
    """
    job, env = [script(source), "--json", "a b"], {"CUDA_LAUNCH_BLOCKING": "1"}
    done = stepwatch("tune", "--budget=30s", "--json", "--html", "tuned.html", *job, env=env)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    (change,) = found["changes"]
    assert (change["setting"], change["unchecked"]) == ("cuda_launch_blocking", "no loss was seen")
    assert found["pairs"] and 1 < found["interval"][0] < found["speedup"]
    assert (found["steps"], found["changed_files"]) == (5000, [])
    command = "stepwatch run --with cuda_launch_blocking=false job.py --json 'a b'"
    assert found["command"] == command
    assert "CUDA_LAUNCH_BLOCKING" in Path("tuned.html").read_text()

    options = "--max-steps=9", "--with", "cuda_launch_blocking=false", "--with=threads=1"
    done = stepwatch("run", *options, *job, env=env)
    assert "changed   cuda_launch_blocking=false, threads=1 (nothing to change)" in done.stderr
    assert latest()["changes"][0]["edit"] == change["edit"]


TORCH = """
    import gc, torch
    from torch import nn
    from torch.utils.data import DataLoader, IterableDataset

    torch.set_num_threads(2)  # threads
    torch.autograd.set_detect_anomaly(True)  # detect_anomaly
    X = torch.randn(64, 1, 4, 4)

    class Stream(IterableDataset):
        def __iter__(self):
            return iter(X)

    model = nn.Sequential(nn.Conv2d(1, 4, 3), nn.Conv2d(4, 4, 2))
    optimizer = torch.optim.AdamW(model.parameters())  # fused_optimizer
    loader = DataLoader(Stream(), 8)  # num_workers
    for x in loader:  # gc_freeze
        loss = model(x).square().mean()  # autocast
        loss.backward()
        optimizer.step()
"""


def test_pytorchs_settings_take_hold_and_their_effects_are_seen(trial):
    unchanged = trial(TORCH).evidence
    assert unchanged.facts["unseeded"] and len(unchanged.losses) == 8

    mild = trial(TORCH, {"detect_anomaly": False, "num_workers": 1, "gc_freeze": True})
    assert effect_of(unchanged, mild.evidence, Repeatable(), "numerics") == Effect("same")
    assert not mild.job.noted(Settings).flags

    changes = {"threads": 1, "fused_optimizer": True, "autocast": "bfloat16", "num_workers": 2}
    changes |= {"channels_last": True, "tf32": True, "persistent_workers": True}
    checks = """
    assert loader.persistent_workers and torch.get_float32_matmul_precision() == "high"
    assert optimizer.defaults["fused"] and torch.get_num_threads() == 1
    seen = []
    model[0].register_forward_hook(lambda *call: seen.append(call[2].dtype))
    assert model(X).dtype == torch.float32 and seen == [torch.bfloat16]
    assert model[1].weight.is_contiguous(memory_format=torch.channels_last)
    """
    bold = trial(TORCH + checks, changes)
    assert "isn't sharded" in effect_of(unchanged, bold.evidence, Repeatable(), "same").harm
    places = {row.setting: row.where for one in (mild, bold) for row in changes_of(one.job)}
    for setting in places.keys() - {"channels_last", "tf32", "persistent_workers"}:
        assert places[setting] == line_of(setting, "job.py")


def test_the_settings_of_keras_and_tensorflow_take_hold(trial, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "tensorflow")
    mine("model.keras", "saved/checkpoint")
    source = """
        import keras, tensorflow as tf

        data = tf.data.Dataset.from_tensor_slices((tf.ones((32, 2)), tf.ones((32, 1)))).batch(2)
        model = keras.Sequential([keras.layers.Dense(1)])
        model.compile("sgd", "mse", run_eagerly=True)  # compile
        board = keras.callbacks.TensorBoard("logs")
        model.fit(data, verbose=0, shuffle=False, callbacks=[board])  # fit
        model.save("model.keras")
        keras.saving.load_model("model.keras", compile=False)
        tf.train.CheckpointManager(tf.train.Checkpoint(v=tf.Variable(1)), "saved", 1).save()
    """
    done = trial(source, {"run_eagerly": False, "steps_per_execution": 4, "dataset_prefetch": True})
    assert [row.where for row in changes_of(done.job)] == [
        line_of(text, "job.py") for text in ("compile", "compile", "fit")
    ]
    assert list(done.evidence.losses) == ["1:3", "1:7", "1:11", "1:15"]
    assert list(done.evidence.weights) == ["16"] and not Path("logs").exists()
    assert not done.job.noted(Settings).flags
    assert [one.read_text() for one in (Path("model.keras"), *Path("saved").iterdir())] == [
        "mine"
    ] * 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("tune", "tune needs SCRIPT.py"),
        ("tune --budget soon job.py", "--budget needs a time such as 90s"),
        ("tune --allow all job.py", "'all' is not one of"),
        ("tune --html nowhere/page.html job.py", "can't write nowhere/page.html"),
        ("tune missing.py", "there is no script missing.py"),
        ("tune job.py", "the unchanged script showed no training step"),
        ("run --with batch_size=64 job.py", "--with needs one of the settings num_workers"),
        ("run --with num_workers=-1 job.py", "a whole number from 0 to 4096 for num_workers"),
    ],
)
def test_a_bad_call_gets_one_line(arguments, cause):
    script("")
    done = stepwatch(*arguments.split())
    assert done.returncode == 2 and cause in done.stderr.splitlines()[-1], done.stderr


def test_the_settings_of_a_pretrained_model_take_hold(trial):
    source = """
        import torch, transformers

        sizes = dict(hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=2)
        config = transformers.LlamaConfig(vocab_size=9, attn_implementation="eager", **sizes)
        model = transformers.LlamaForCausalLM(config)
        model.gradient_checkpointing_enable()
        optimizer, ids = torch.optim.SGD(model.parameters()), torch.ones(2, 4).long()
        for _ in range(8):
            with torch.autocast("cpu", torch.float16):
                outputs = model(input_ids=ids, labels=ids)
            outputs.loss.backward()
            optimizer.step()
        attention = model.config._attn_implementation
        print(model.is_gradient_checkpointing, attention, outputs.logits.dtype)
    """
    changes = {"gradient_checkpointing": False, "attention": "sdpa", "autocast": False}
    before, after = trial(source), trial(source, changes)
    assert (
        before.evidence.facts["gradient_checkpointing"] and before.evidence.facts["eager_attention"]
    )
    assert before.job.noted(Settings).autocast
    shown = [Path(f"{one.job.folder}.log").read_text().splitlines()[-1] for one in (before, after)]
    assert shown == ["True eager torch.float16", "False sdpa torch.float32"]
