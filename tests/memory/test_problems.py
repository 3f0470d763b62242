"""Real jobs that fill their memory, and those that only look as if they did."""

import pytest
from planted_memory import EXPECTED, KINDS, SCRIPT
from support import finding, kinds, latest, line_of, python, script, slow, stepwatch

from stepwatch._recorder import memory_limits, usage

IN_CI = ("metric_with_graph", "sample_cache", "summed_in_validation", "long_batch")
CUDA = (
    "CUDA out of memory. Tried to allocate 512.00 MiB. GPU 0 has a total capacity of 16.00 GiB of "
    "which 100.00 MiB is free. Including non-PyTorch memory, this process has {} GiB memory in "
    "use. Of the allocated memory {} GiB is allocated by PyTorch, and {} GiB is reserved by "
    "PyTorch but unallocated."
)
LOOP = """
    import os, time, stepwatch as sw
    for step in sw.steps(range(30)):
        time.sleep(0.03)
        if step == 25:
            {}
"""


def of_memory(*arguments):
    stepwatch("run", "--quiet", *arguments)
    return [one for one in latest()["findings"] if one["kind"] in KINDS]


@pytest.mark.parametrize("name", [one if one in IN_CI else slow(one) for one in EXPECTED])
def test_a_problem_is_named_with_its_line(name):
    (found,) = of_memory(SCRIPT, name)
    assert (found["kind"], found["limited_by"]) == EXPECTED[name]
    assert found["where"] == line_of(f"cause: {name}", SCRIPT)


@pytest.mark.parametrize("name", [one if one == "sample_cache" else slow(one) for one in EXPECTED])
def test_a_mended_job_gets_no_finding(name):
    assert of_memory(SCRIPT, name, "mended") == []


@pytest.mark.parametrize(
    ("in_use", "allocated", "unused", "case"),
    [
        (15.9, 10, 5.5, "fragmentation"),
        (4, 3.5, 0.1, "another process"),
        (15.9, 15, 0.2, "unknown"),
    ],
)
def test_the_figures_of_cudas_error_tell_the_case(in_use, allocated, unused, case):
    error = f"raise RuntimeError({CUDA.format(in_use, allocated, unused)!r})"
    (found,) = of_memory(script(LOOP.format(error)))
    assert (found["kind"], found["limited_by"]) == ("out-of-memory", case)
    assert latest()["verdict"]["kind"] == "out-of-memory"


@pytest.mark.parametrize(
    ("ending", "is_out"),
    [
        ("bytearray(1 << 60)", True),
        ("import jax.numpy as jnp; jnp.ones(1 << 45).block_until_ready()", True),
        ("import tensorflow as tf; tf.ones(1 << 45)", True),
        ("os.kill(os.getpid(), 9)", False),
        ("exec('try: bytearray(1 << 60)\\nexcept MemoryError: pass')", False),
        ("raise ValueError('bad batch')", False),
    ],
)
def test_only_a_death_for_lack_of_memory_is_called_one(ending, is_out):
    stepwatch("run", "--quiet", script(LOOP.format(ending)))
    assert ("out-of-memory" in kinds(latest())) == is_out


def test_the_kernels_kill_is_told_by_the_control_groups_counter(tmp_path):
    (tmp_path / "memory.events").write_text("oom 0\noom_kill 2\n")
    kill = "open('memory.events', 'w').write('oom_kill 3'); os.kill(os.getpid(), 9)"
    launcher = f"""
        import sys
        from stepwatch._cli import main
        from stepwatch._recorder import usage

        usage.control_groups = lambda _: [{str(tmp_path)!r}]
        sys.argv[1:] = ["run", "--quiet", {script(LOOP.format(kill))!r}]
        main()
    """
    python(script(launcher, "launcher.py"))
    assert "the kernel killed the job" in finding(latest(), "out-of-memory")["message"]


@pytest.mark.parametrize(
    ("file", "slurm_mib", "expected"),
    [
        ("memory.max", "", (100 << 20, "the control group")),
        ("memory.limit_in_bytes", "", (100 << 20, "the control group")),
        ("memory.max", "50", (50 << 20, "Slurm")),
    ],
)
def test_the_tightest_limit_counts(tmp_path, monkeypatch, file, slurm_mib, expected):
    (tmp_path / file).write_text(f"{100 << 20}\n")
    monkeypatch.setattr(usage, "control_groups", lambda _: [str(tmp_path)])
    monkeypatch.setenv("SLURM_MEM_PER_NODE", slurm_mib)
    assert memory_limits.of_host() == expected
