"""stepwatch: where the time went in a training job, and why."""

import importlib as _importlib

from stepwatch import _hints
from stepwatch._devices.metrics import log
from stepwatch._launch import attach as _attach
from stepwatch._launch import exits as _exits
from stepwatch._recorder import session as _session
from stepwatch._recorder.hot import phase
from stepwatch._recorder.marks import begin, end, pause, resume
from stepwatch._runfile.format import RELEASE as _RELEASE
from stepwatch._runfile.format import RunFileError

if _hints.TYPE_CHECKING:
    from stepwatch._api.compare_runs import compare
    from stepwatch._api.record import record
    from stepwatch._api.report import load
    from stepwatch._batches import batches
    from stepwatch._bench import bench
    from stepwatch._fit import fit
    from stepwatch._recorder.epoch_marks import epochs
    from stepwatch._recorder.steps import steps
    from stepwatch._recorder.timer import timer

__version__ = _RELEASE

__all__ = [
    "RunFileError",
    "batches",
    "begin",
    "bench",
    "compare",
    "end",
    "epochs",
    "fit",
    "load",
    "log",
    "pause",
    "phase",
    "record",
    "resume",
    "steps",
    "timer",
]

# Every process of a job imports this package, and an unchanged script needs none of these.
_ON_FIRST_USE = {
    "batches": "_batches",
    "bench": "_bench",
    "compare": "_api.compare_runs",
    "fit": "_fit",
    "record": "_api.record",
    "load": "_api.report",
    "epochs": "_recorder.epoch_marks",
    "steps": "_recorder.steps",
    "timer": "_recorder.timer",
}


def __getattr__(name: str) -> _hints.Any:
    if name in ("keras", "lightning", "transformers"):  # each imports its framework
        return _importlib.import_module(f"stepwatch.{name}")
    if name not in _ON_FIRST_USE:
        raise AttributeError(f"module 'stepwatch' has no attribute {name!r}")
    module = _importlib.import_module(f"stepwatch.{_ON_FIRST_USE[name]}")
    return globals().setdefault(name, getattr(module, name))


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def _start_by_itself() -> None:
    _importlib.import_module("stepwatch._api.record").start_by_itself()


_session.first_use = _start_by_itself
_session.on_start.append(_attach.show_ranges_if_asked)
_session.prepare()
if not _session.turned_off():
    _exits.watch()
_attach.keep_marks_out_of_graphs(phase, [begin, end, log, pause, resume])
