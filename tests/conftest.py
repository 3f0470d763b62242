import os
import signal

import pytest
from hypothesis import settings
from support import ROOT, Clock, sleep

import stepwatch as sw
from stepwatch._findings import thresholds
from stepwatch._recorder import faults, flusher, session, usage
from stepwatch._recorder.collector import Pauses
from stepwatch._recorder.hot import core
from stepwatch._recorder.line_sampler import LineSampler
from stepwatch._runfile import ops

EXAMPLES = int(os.environ.get("EXAMPLES", "60"))
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=EXAMPLES
)
settings.load_profile("seeded")

os.environ["STEPWATCH_STRICT"] = "1"
# Thread pools that spin would fight over the cores, and blur the planted costs.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
paths = [str(ROOT / "tests" / "quick_start"), os.environ.get("PYTHONPATH")]
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
# A background shell ignores SIGINT, and the tests' jobs would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        is_slow = item.path.name in ("test_html.py", "test_exports.py", "test_trackers.py")
        if "clock" in item.fixturenames and not is_slow:
            item.add_marker("fake_clock")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / ".state"))
    monkeypatch.delenv("STEPWATCH_DIR", raising=False)
    monkeypatch.setattr(session, "first_use", None)
    monkeypatch.setattr(faults, "_warned", set())
    # With every framework loaded, and other tests beside it, one collection can take seconds.
    monkeypatch.setattr(flusher, "EXIT_PATIENCE_S", 60)
    yield
    assert session.current is None


@pytest.fixture(autouse=True)
def never_busy(request, monkeypatch):
    """Tests run side by side, and that must not be the verdict on one test's planted costs."""
    if "clock" not in request.fixturenames:
        monkeypatch.setattr(thresholds, "BUSY_MACHINE", float("inf"))


@pytest.fixture
def clock(monkeypatch):
    # Samples and collections come by the real clock, so they would fall anywhere on this one.
    monkeypatch.setattr(
        LineSampler, "sample_soon", lambda _, wait, within_s: wait(True, min(within_s, 0.1))
    )
    monkeypatch.setattr(Pauses, "start", lambda _: None)
    monkeypatch.setattr(usage, "_from_proc", lambda: {ops.MEMORY: 100})
    monkeypatch.setattr(usage, "_cpu_ms", int)  # a job on this clock only sleeps
    core.clock = fake = Clock()
    yield fake
    core.clock = None


@pytest.fixture
def recorded():
    """Runs a function inside a run, and returns the report's data."""

    def run(job, **options):
        with sw.record(quiet=True, **options) as opened:
            job()
        report = opened.report().to_dict()
        assert sum(report["time_s"].values()) == pytest.approx(report["wall_s"])
        assert sum(row["own_s"] for row in report["phases"]) == pytest.approx(report["wall_s"])
        return report

    return run


@pytest.fixture
def attached(clock, recorded):
    """As `recorded`, with the frameworks' adapters on and each sleep's line sampled."""
    clock.is_sampled = True
    return lambda job: recorded(job, attach=True)


@pytest.fixture
def slow_products(monkeypatch):
    """Each `linear` takes a second where torch's function mode sees it."""
    import torch

    linear = torch.nn.functional.linear

    def slow(*arguments):
        if torch.overrides.has_torch_function(arguments[:1]):
            return torch.overrides.handle_torch_function(slow, arguments[:1], *arguments)
        sleep(1)
        return linear(*arguments)

    slow.__name__ = "linear"
    monkeypatch.setattr(torch.nn.functional, "linear", slow)


@pytest.fixture
def hostile():
    """A name that is markup, a formula, an escape code and a path at once."""
    return '=1,"../../x</script><img src=x onerror=alert(1)><b>%{y}[red]\x1b[2J'
