"""`record`, and the run that the first mark starts by itself."""

from __future__ import annotations

import json
import math
import os
import sys
from collections.abc import Callable
from types import TracebackType

from stepwatch._api.at_exit import ExitReport
from stepwatch._api.report import Report, load, report_of_nothing
from stepwatch._launch import attach as attaching
from stepwatch._monitor import monitor_of
from stepwatch._recorder import arguments, bounds, faults, session
from stepwatch._recorder.hot import OFF, core
from stepwatch._recorder.session import RUN_CONFIG, Session
from stepwatch._runfile import folders
from stepwatch._runfile.format import RunFileError
from stepwatch._runfile.notes import Given

_implicit: Run | None = None


class Run:
    """An open run. As a `with` block, it closes at the block's end."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.path: str | None = None  # the run's folder; None if nothing is recorded
        self._pid = os.getpid()
        self._session: Session | None = None
        self._owned = False
        self._undo: list[Callable[[], object]] = []

    def report(self) -> Report:
        """Returns the report so far, or the final one once the run is closed."""
        if self._session is None or self.path is None:
            return report_of_nothing(self.name, "stepwatch is off, or couldn't write the run.")
        if self._session is session.current and self._session.fault is None:
            with faults.guard("the report lacks the latest steps"):
                self._session.flusher.eager = True
                self._session.flusher.flush()
        try:
            return load(self.path)
        except RunFileError as error:
            faults.report("there is no report", error)
            return report_of_nothing(self.name, str(error))

    def close(self) -> None:
        """Ends the run. Without this or a `with` block, it ends with the process."""
        self._close(None)

    def __enter__(self) -> Run:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._close(error)

    def _close(self, error: BaseException | None) -> None:
        if os.getpid() != self._pid:  # a forked child that falls out of the block
            return
        try:
            if self._owned and self._session is not None:
                self._session.close(error)
        finally:
            while self._undo:
                self._undo.pop()()

    def _open(self, out: str | os.PathLike[str] | None, draws: bool, **settings: object) -> None:
        core.state = OFF
        with faults.guard("the run is not recorded"):
            self.path = folders.create(self.name, out)
            config = session.new_run_config(self.path, self.name, **settings)
            self._session, self._owned = Session(config, eager=True), True
            os.environ[RUN_CONFIG] = json.dumps(config)
            self._undo.append(lambda: os.environ.pop(RUN_CONFIG, None))
            with faults.guard("no progress is shown"):
                self._session.after_close.append(monitor_of(self._session, draws).stop)
            if not settings["quiet"]:
                self._session.after_close.append(self._print_report)

    def _join(self, joined: Session, out: str | os.PathLike[str] | None) -> None:
        self._session, self.path = joined, joined.config["folder"]
        joined.wake()
        if out is not None and self.path and os.path.abspath(out) != self.path:
            session.warn_of_misuse(f"record(out=...) joins the run that is open in {self.path}")

    def _turn_off(self) -> None:
        state, core.state = core.state, OFF
        self._undo.append(lambda: setattr(core, "state", state))

    def _print_report(self) -> None:
        if self._session and self._session.is_whole and self._session.fault is None:
            with faults.guard("there is no report"):
                if self.path and not self._session.rank:
                    ExitReport().show(self.path)


def record(
    name: str | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    attach: bool = False,
    epochs: int | None = None,
    steps: int | None = None,
    warmup: int | None = None,
    progress: str | bool = "auto",
    quiet: bool = False,
    enabled: bool = True,
    exact: bool = False,
    hang_after: float | None = None,
    data_parallel: int | None = None,
    ranges: bool = False,
) -> Run:
    """Opens a run, or joins the one that is open.

    `out` is the run's own folder. `attach` instruments frameworks as `stepwatch run` does.
    `epochs` and `steps` are the planned length. `warmup` is a number of steps, found from the
    data by default. `quiet` prints nothing, and `enabled=False` records nothing. `exact`
    waits for the device at each phase edge, which slows the job. `progress=False` draws no
    live line. `hang_after` is the shortest time, in seconds, that may count as a hang.
    `data_parallel` is how many ranks get batches of their own, if some share theirs.
    `ranges` shows the phases in `torch.profiler` and NVTX.
    """
    global _implicit
    lengths = {"epochs": epochs, "steps": steps, "warmup": warmup, "data_parallel": data_parallel}
    check_options(name, progress=progress, hang_after=hang_after, **lengths)
    plan: dict[str, object] = {key: int(n) for key, n in lengths.items() if n is not None}
    out = None if out is None else os.fspath(out)
    run = Run(name or _script_name())
    if not enabled or session.turned_off():
        run._turn_off()
        return run
    # From here on, a stray mark between two runs must not start a third.
    session.first_use = None
    if _implicit is not None:
        earlier, _implicit = _implicit, None
        if earlier._session is not None:
            del earlier._session.after_close[1:]  # its report
        earlier.close()
    if session.current is None:
        run._open(out, bool(progress) and not quiet, quiet=quiet, exact=exact, ranges=ranges)
        bounds.run_opened_at(sys._getframe(1))
    else:
        run._join(session.current, out)
    given = plan | {"name": name, "hang_after": hang_after and float(hang_after)}
    session.note(Given.read({key: value for key, value in given.items() if value is not None}))
    if session.current is not None and hang_after:
        session.current.flusher.idleness.after_s = hang_after
    if attach and attaching.current is None and run.path is not None:
        run._undo.append(attaching.Attachment().detach)
    return run


def check_options(name: object, **options: object) -> None:
    if unknown := options.keys() - (record.__kwdefaults__ or {}).keys():
        raise TypeError(f"there is no option {min(unknown)!r}")
    if name is not None and not isinstance(name, str):
        raise TypeError(f"a run's name must be a string, not {name!r}")
    if (progress := options.get("progress", "auto")) not in ("auto", True, False):
        raise ValueError(f'progress must be "auto", True or False, not {progress!r}')
    after = options.get("hang_after")
    if after is not None and not (isinstance(after, (int, float)) and 0 < after < math.inf):
        raise ValueError(f"hang_after must be a positive number of seconds, not {after!r}")
    for key, least in (("epochs", 1), ("steps", 1), ("warmup", 0), ("data_parallel", 1)):
        arguments.optional_count(key, options.get(key), least)


def keep_implicit_run() -> None:
    """Makes the next `record` join a run that started by itself, and not replace it."""
    global _implicit
    _implicit = None


def start_by_itself() -> None:
    global _implicit
    _implicit = record()
    bounds.run_opened_at(None)  # it lasts until the process ends


def _script_name() -> str:
    path = getattr(sys.modules.get("__main__"), "__file__", None)
    return folders.name_of_script(path) if path else "interactive"
