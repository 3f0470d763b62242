"""`--server` and `--join`, with the real clients. See also tests/tracker_servers."""

import socket
from pathlib import Path

import pytest
from support import script, stepwatch

import stepwatch as sw
from stepwatch._views.exports.dispatch import to_tracker
from stepwatch._views.exports.tracker import TrackerServer


@pytest.fixture
def report(clock):
    with sw.record("timed", quiet=True) as run:
        for step in sw.steps(range(5)):
            clock.spend("forward", 0.03)
            sw.log(loss=step)
    return run.report()


def export(report, to, joins=False, tell=None):
    return to_tracker(report._job, (), to, None, None, TrackerServer(joins, bool(tell), tell))


def test_timings_join_the_jobs_own_mlflow_run(clock, monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", Path("store").resolve().as_uri())
    import mlflow

    client = mlflow.MlflowClient()
    with sw.record(quiet=True, attach=True) as run:
        own = client.create_run("0", run_name="mine").info.run_id
        for step in sw.steps(range(1, 4)):
            clock.spend("forward", 0.5)
            client.log_metric(own, "loss", 1 / step, step=step)
            sw.log(loss=1 / step)
    for _ in range(2):
        assert own in export(run.report(), "mlflow", joins=True)
    (found,) = client.search_runs(["0"])
    assert (found.info.run_name, found.info.status) == ("mine", "RUNNING")
    assert {name for name in found.data.metrics if "loss" in name} == {"loss"}
    history = client.get_metric_history(own, "stepwatch/phase/forward")
    assert [(one.step, one.value) for one in history] == [(1, 0.5), (2, 0.5), (3, 0.5)]


def test_an_mlflow_server_that_is_down(report, monkeypatch):
    def give_up(news):
        raise InterruptedError(news)

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv(
            "MLFLOW_TRACKING_URI", f"http://me:pw@127.0.0.1:{closed.getsockname()[1]}"
        )
        with pytest.raises(ValueError, match=r"MLflow doesn't answer: .* refused$") as raised:
            export(report, "mlflow")
        assert "me:pw" not in str(raised.value)
        with pytest.raises(InterruptedError, match="trying until it does"):
            export(report, "mlflow", tell=give_up)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "nonsense://")
    with pytest.raises(ValueError, match="MLflow refused"):
        export(report, "mlflow", tell=give_up)


def test_what_is_missing_is_named(report, monkeypatch):
    for name in ("MLFLOW_TRACKING_URI", "MLFLOW_RUN_ID", "WANDB_MODE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("WANDB_RUN_ID", "mine")
    for to, joins, cause in (
        ("mlflow", False, "set MLFLOW_TRACKING_URI"),
        ("mlflow", True, "name one with MLFLOW_RUN_ID"),
        ("wandb", True, "WANDB_MODE=shared"),
    ):
        with pytest.raises(ValueError, match=cause):
            export(report, to, joins)


def test_a_wandb_run_is_noted_and_not_joined_unless_it_is_shared(monkeypatch):
    source = """
        import wandb
        settings = wandb.Settings(x_disable_stats=True, x_disable_meta=True)
        wandb.init(mode="offline", settings=settings).finish()
        """
    done = stepwatch("run", "--quiet", script(source), env={"WANDB_ERROR_REPORTING": "false"})
    assert done.returncode == 0, done.stderr
    monkeypatch.delenv("WANDB_RUN_ID", raising=False)
    with pytest.raises(ValueError, match="WANDB_MODE=shared"):
        export(sw.load(), "wandb", joins=True)
