"""The thread that draws the live line and raises hang alerts, from the run's own files.

Under `stepwatch run` it lives in the launcher, and takes nothing from the job's threads.
"""

from __future__ import annotations

import _thread
import contextlib
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from stepwatch._recorder import faults
from stepwatch._recorder.flusher import start_thread
from stepwatch._recorder.hot import core
from stepwatch._recorder.session import Session

if TYPE_CHECKING:
    from stepwatch._analysis.live.live_run import LiveRun
    from stepwatch._analysis.live.state import ClosedEpoch, LiveState

INTERVAL_S = 0.5
_LONGEST_INTERVAL_S = 2.0
# It rests so many times as long as it worked. Inside the job, that work holds the job's GIL.
_REST, _REST_OF_A_LAUNCHER_ON_A_TERMINAL = 200, 50
_PATIENCE_S = 3.0
_ETA_MISSED_AFTER_S = 3.0
_MANY_EPOCHS, _BRIEF_EPOCHS_EVERY_S = 50, 5.0


class Monitor:
    """Without `draws`, it only alerts. It reads the files only while `should_refresh()`."""

    def __init__(
        self,
        folder: str,
        launch: str,
        draws: bool,
        should_refresh: Callable[[], bool] = lambda: True,
        only: str | None = None,
    ) -> None:
        from stepwatch._views import screens

        self._folder, self._launch, self._only = folder, launch, only
        self._draws, self._should_refresh = draws, should_refresh
        self._screen = screens.screen() if draws else screens.Log()
        is_brisk = not only and isinstance(self._screen, screens.Terminal)
        self._rest = _REST_OF_A_LAUNCHER_ON_A_TERMINAL if is_brisk else _REST
        self._live: LiveRun | None = None
        self._epochs_shown, self._shown_at, self._is_hung = 0, -_BRIEF_EPOCHS_EVERY_S, False
        self._explained_no_eta, self._warned_of = False, set[str]()
        self._fault: Exception | None = None
        self._stop_signal, self._running = _thread.allocate_lock(), _thread.allocate_lock()
        self._stop_signal.acquire()
        self._running.acquire()

    def start(self) -> None:
        start_thread(self._run)

    def stop(self) -> None:
        """Tells of the last epochs, and gives the terminal back."""
        with contextlib.suppress(RuntimeError):
            self._stop_signal.release()
        self._running.acquire(timeout=_PATIENCE_S)
        self._draws = False
        self._screen.close()
        if self._fault is not None and faults.strict():
            raise self._fault

    def _run(self) -> None:
        try:
            rest, last_round = INTERVAL_S, False
            while not last_round:
                last_round = self._stop_signal.acquire(timeout=rest)
                began = time.thread_time()
                if (self._draws or not last_round) and (self._is_hung or self._should_refresh()):
                    self._refresh()
                spent = time.thread_time() - began
                core.cost_ns += int(spent * 1e9)  # which only a job's own process reports
                rest = min(max(self._rest * spent, INTERVAL_S), _LONGEST_INTERVAL_S)
        except Exception as error:
            self._fault = error
            faults.warn_once("monitor", f"no more progress is shown: {faults.cause_of(error)}")
        finally:
            self._running.release()

    def _refresh(self) -> None:
        import numpy as np

        from stepwatch._analysis.live.live_run import LiveRun
        from stepwatch._runfile.format import RunFileError
        from stepwatch._views import live

        if self._live is None:
            np.seterr(all="ignore")  # for this thread alone
            self._live = LiveRun(self._folder, self._launch, self._only)
        try:
            now = self._live.refresh()
        except RunFileError:  # the folder is gone, and the recorder has said so
            return
        if now is None or now.progress.step is None:
            return
        at = now.progress
        # Of several ranks, the first tells; a second does if the first is the one in trouble.
        if at.culprit and now.rank != (at.culprit.rank == 0) and self._only:
            return
        if at.hang and not self._is_hung:
            self._screen.keep(live.alert(at, at.hang))
        elif self._is_hung and not at.hang and now.status == "running":
            self._screen.keep(["stepwatch: the job is making progress again"])
        self._is_hung = bool(at.hang)
        for kind, warning in live.warnings(at).items() if now.rank == 0 else ():
            if kind not in self._warned_of:
                self._warned_of.add(kind)
                self._screen.keep([warning])
        if self._draws and now.rank == 0:
            if epochs := self._epochs_to_show(now):
                self._screen.keep([live.epoch_line(now, epoch) for epoch in epochs])
            if now.status == "running" and (at.step or at.epoch):
                self._explain_no_eta(now)
                self._screen.show(lambda width: live.line(now, width))

    def _explain_no_eta(self, now: LiveState) -> None:
        """Says once why there is no ETA, when the loop has run long enough for one to be missed."""
        from stepwatch._views import wording

        is_due = sum(now.loop_time_s.values()) >= _ETA_MISSED_AFTER_S
        if now.why_no_eta and is_due and not self._explained_no_eta:
            self._explained_no_eta = True
            self._screen.keep([f"stepwatch: {wording.no_eta(now.why_no_eta)}"])

    def _epochs_to_show(self, now: LiveState) -> list[ClosedEpoch]:
        """Returns the newly closed epochs, or only the latest if so many lines would be a flood."""
        epochs = [one for one in now.closed_epochs if one.ordinal >= self._epochs_shown]
        if epochs and max(now.progress.epochs or 0, epochs[-1].ordinal + 1) > _MANY_EPOCHS:
            too_soon = now.elapsed_s - self._shown_at < _BRIEF_EPOCHS_EVERY_S
            epochs = [] if too_soon and now.status == "running" else epochs[-1:]
        if epochs:
            self._epochs_shown, self._shown_at = epochs[-1].ordinal + 1, now.elapsed_s
        return epochs


def monitor_of(run: Session, draws: bool) -> Monitor:
    """Starts the monitor of a run that the script opened. Until it has cause, it reads nothing."""
    draws = draws and not run.rank
    if draws:  # now, and not on a thread that races the script's own imports
        import stepwatch._analysis.live.live_run
        import stepwatch._views.live  # noqa: F401

    def should_refresh() -> bool:
        if run.fault is not None:
            return False
        # Any thread: one that goes on marking must not hide that another is stuck.
        moves = [moved_at for _, moved_at in core.threads() if moved_at]
        silent_s = (core.now() - min(moves, default=core.now())) / 1e9
        after_s = run.flusher.idleness.after_s
        return draws or silent_s > max(after_s - _LONGEST_INTERVAL_S, INTERVAL_S)

    config, path = run.config, run.flusher.writer.path
    monitor = Monitor(config["folder"], config["launch"], draws, should_refresh, path)
    monitor.start()
    return monitor
