"""This process's part in a run, from its start to its end, across forks."""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import sys
from collections.abc import Callable
from types import FrameType

from stepwatch._hints import Any
from stepwatch._recorder import faults, hot, run_state, stacks
from stepwatch._recorder.flusher import Flusher
from stepwatch._recorder.hot import ARMED, OFF, ON, core
from stepwatch._runfile import cluster, notes
from stepwatch._runfile.note_types import Note
from stepwatch._runfile.writer import Writer, describe_process

RUN_CONFIG = "STEPWATCH_RUN"  # tells child processes which run to join
FINISHED, FAILED, INTERRUPTED = "finished", "failed", "interrupted"

current: Session | None = None
first_use: Callable[[], object] | None = None  # opens a run for a mark that finds none
on_start: list[Callable[[], None]] = []  # for what must begin with each run
on_close: list[Callable[[str], None]] = []  # given the status, while marks still count


def turned_off() -> bool:
    return os.environ.get("STEPWATCH", "").strip().lower() in ("0", "false", "off", "no")


def new_run_config(folder: str | None, name: str, **settings: Any) -> dict[str, Any]:
    return {"folder": folder, "name": name, "launch": os.urandom(6).hex(), **settings}


class Session:
    """Starts its thread at the first mark, unless it is `eager`."""

    def __init__(self, config: dict[str, Any], *, eager: bool) -> None:
        global current
        self.config = config
        self.before_close: list[Callable[[BaseException | None], None]] = []
        self.after_close: list[Callable[[], None]] = []  # once the file is whole
        self.exit: SystemExit | None = None  # the one that is ending the process
        self.outermost: FrameType | None = None  # the main thread's, until `sys.exit` ends it
        self.quiet_faults = self.is_whole = False
        self.fault: Exception | None = None
        self._old_error = getattr(sys, "last_value", None)
        self._once: set[str] = set()
        meta = describe_process("process", config["name"], config["launch"], core.now())
        meta["hot_path"] = "C" if hot.IN_C else "Python"
        self.rank: int = meta["rank"] or 0
        self.ranks: int | None = meta["ranks"]
        writer = Writer(config["folder"], meta)
        self.flusher = Flusher(writer, eager, self._failed, self._warn_of_failing_writes)
        if hang_after := config.get("given", {}).get("hang_after"):
            self.flusher.idleness.after_s = hang_after
        core.reset()
        core.track()
        hot.unobserve()
        core.every_step = bool(config.get("every_step"))
        core.on_pressure = self.flusher.hurry
        core.state = ARMED
        run_state.start_afresh()
        current = self
        for start in on_start:
            start()
        if eager:
            self.wake()

    def wake(self) -> None:
        if self.flusher.started:
            return
        core.state = ON
        try:
            self.flusher.start()
        except RuntimeError as error:
            core.state, self.flusher.started = OFF, False
            faults.report("the run is not recorded", error)
            return
        self.note(notes.Given.read(self.config.get("given", {})))
        self.note(notes.Process(command=sys.orig_argv, **cluster.time_limit()))
        # A child of multiprocessing leaves by os._exit, and runs these finalizers alone.
        if util := sys.modules.get("multiprocessing.util"):
            util.Finalize(None, self._close_in_child, exitpriority=-100)

    def note(self, note: Note) -> None:
        self.flusher.notes.append(note)

    def become_a_rank(self, rank: int, ranks: int) -> None:
        """A rank leaves a file even if it never gets to train: that may be the news."""
        self.rank, self.ranks, self.flusher.eager = rank, ranks, True
        self.wake()
        self.note(notes.Process(rank=rank, ranks=ranks, left=False))

    def become_a_worker(self, number: int) -> None:
        self.quiet_faults = True
        self.flusher.writer.meta["role"] = "worker"
        self.note(notes.Process(worker=number))

    def first_time(self, key: str) -> bool:
        fresh = key not in self._once
        self._once.add(key)
        return fresh

    def close(self, error: BaseException | None = None) -> None:
        global current
        if current is not self:
            return
        status = status_after(error)
        try:
            for look in self.before_close if self.flusher.started else ():
                with faults.guard("the end of the run may be incomplete"):
                    look(error)
            for close in on_close:
                with faults.guard("the end of the run may be incomplete"):
                    close(status)
            with faults.guard("the end of the run may be incomplete"):
                self.flusher.take_last_samples()
        finally:
            core.state, current = OFF, None
            hot.unobserve()
            self.note(end_after(error))
            self.is_whole = in_time = self.flusher.stop()
        for finish in self.after_close:
            finish()
        if not in_time:
            faults.report("the end of the run is not recorded", TimeoutError("the disk stalled"))
        elif self.fault is not None and faults.strict():
            raise self.fault

    def close_at_exit(self) -> None:
        error = getattr(sys, "last_value", None)
        frame, self.outermost = self.outermost, None
        is_interactive, is_old = hasattr(sys, "ps1"), error is self._old_error
        if is_old and not is_interactive and frame is not None and not _has_returned(frame):
            self.note(notes.End(hides_its_status=True))
        self.close(self.exit if is_old or is_interactive else error)

    def write_before_leaving(self, note: Note) -> None:
        """For `os._exit` and `exec`. Other threads may be deadlocked, so it does no more."""
        if os.getpid() == self.flusher.writer.meta["pid"]:  # C code may fork unannounced
            self.note(note)
            self.flusher.write_now()

    def _close_in_child(self) -> None:
        if sys.modules["multiprocessing.process"].parent_process() is not None:
            self.close(sys.exc_info()[1])

    def _failed(self, error: Exception) -> None:
        self.fault = error
        self._warn("stopped", error)

    def _warn_of_failing_writes(self, error: OSError) -> None:
        self._warn("fails, and is tried again", error)

    def _warn(self, what: str, error: Exception) -> None:
        if not self.quiet_faults and self.first_time("fault"):
            folder, cause = self.config["folder"], faults.cause_of(error)
            faults.say(f"stepwatch: warning: recording to {folder} {what}: {cause}")


def _has_returned(frame: FrameType) -> bool:
    from opcode import opname

    return opname[frame.f_code.co_code[frame.f_lasti]].startswith("RETURN_")


def status_after(error: BaseException | None) -> str:
    if error is None or (isinstance(error, SystemExit) and not error.code):
        return FINISHED
    return INTERRUPTED if isinstance(error, KeyboardInterrupt) else FAILED


def text_of(error: BaseException) -> str:
    with contextlib.suppress(Exception):  # an exception's text may be any code
        return str(error)
    return ""


def end_after(error: BaseException | None) -> notes.End:
    """Returns the note on a process that the exception, if there is one, has ended."""
    if error is None:
        return notes.End(status=FINISHED, error=None)
    status, where, message = status_after(error), stacks.raised_at(error), text_of(error)
    return notes.End(status=status, error=type(error).__name__, message=message, where=where)


def note(note: Note) -> None:
    if current is not None:
        current.note(note)


def warn_of_misuse(message: str) -> None:
    """Tells the `stepwatch` logger and the report, once a run."""
    if current is not None and current.first_time(message):
        import logging

        current.note(notes.Warning(message=message))
        logging.getLogger("stepwatch").warning("stepwatch: %s", message)


def _wake() -> None:
    if current is not None:
        current.wake()
    elif first_use is not None:
        first_use()


def _after_fork() -> None:
    if current is not None and current.fault is None:
        # The parent warns of a full disk; its workers would only repeat it.
        Session(current.config, eager=False).quiet_faults = True
    else:
        _forget()


def _forget() -> None:
    global current
    core.state, current = OFF, None


def _at_exit() -> None:
    if current is not None:
        current.close_at_exit()
    core.state = OFF


def prepare() -> None:
    """Joins the run that this process was invited to, or waits for a first use."""
    core.wake = _wake
    atexit.register(_at_exit)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_after_fork)
    if turned_off():
        return
    core.state = ARMED
    if config := os.environ.get(RUN_CONFIG):
        with faults.guard(f"{RUN_CONFIG} is ignored"):
            Session(json.loads(config), eager=False)
