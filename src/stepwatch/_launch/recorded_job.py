"""A recorded job: its folder, its hooked process, and the launcher's own file."""

from __future__ import annotations

import _thread
import contextlib
import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from stepwatch._hints import IO, Any
from stepwatch._launch import child, slurm_limit
from stepwatch._launch.git_status import GitStatus
from stepwatch._recorder import faults, memory_limits, session
from stepwatch._recorder.flusher import EXIT_PATIENCE_S, start_thread
from stepwatch._recorder.hot import core
from stepwatch._runfile import folders, notes
from stepwatch._runfile import format as fmt
from stepwatch._runfile.note_types import Note
from stepwatch._runfile.writer import Writer, describe_process


def run_job(
    command: Sequence[str],
    *,
    name: str,
    out: str | None,
    given: dict[str, Any],
    settings: dict[str, Any],
    watch: Callable[[dict[str, Any]], AbstractContextManager[object]],
    stdout: IO[str] | None = None,
    run: Callable[..., int] = child.run,
) -> tuple[int, str | None]:
    """The job's exit status and the run's folder. If it can't be recorded, the job still runs.

    `watch` is given the config, and its block lasts while the job does. `run` starts a job that
    is recorded, and waits for it.
    """
    if not child.exists(command[0]):
        raise child.StartError(f"there is no command {command[0]}")
    if session.turned_off():
        if given.get("max_steps"):
            faults.warn_once("off", "STEPWATCH is set to off, so --max-steps ends nothing")
        return child.run(command, os.environ, stdout=stdout), None
    folder = None
    with faults.guard("the run is not recorded"):
        folder = folders.create(name, out)
    # With no folder the job is hooked all the same: options such as --max-steps still hold.
    config = session.new_run_config(folder, name, given=given, **settings)
    writer = Writer(folder, describe_process("launcher", name, config["launch"], core.now()))
    process = notes.Process(command=command)
    writer.append(fmt.notes_chunk([notes.Given.read(given), process]))
    tree = GitStatus()
    writing = _thread.allocate_lock()

    def note(*found: Note | None) -> None:
        with writing:
            writer.append(fmt.notes_chunk([one for one in found if one]))

    with contextlib.ExitStack() as watching:

        def start_watching() -> None:
            with faults.guard("no progress is shown"):
                tree.start(command)
                if slurm_limit.is_needed():
                    start_thread(lambda: note(slurm_limit.ask()))
                watching.enter_context(watch(config) if folder else contextlib.nullcontext())

        environment = child.hooked_environment(config, command)
        kills = memory_limits.kills()
        status = run(command, environment, start_watching, stdout)
        end = notes.End(exit_status=status)
        if status and kills is not None:
            end.oom_kills = (memory_limits.kills() or kills) - kills
        is_on_disk = _ends_in_time(lambda: note(*tree.found, end)) and writer.error is None
    return status, folder if is_on_disk else None


def _ends_in_time(write: Callable[[], None]) -> bool:
    """False if the disk has stalled, of which the job has warned already."""
    import threading

    writing = threading.Thread(target=write, daemon=True)
    writing.start()
    writing.join(EXIT_PATIENCE_S)
    return not writing.is_alive()
