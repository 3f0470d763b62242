"""Follows a run as it is written, at a cost that doesn't grow with its length."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

from stepwatch._analysis.live.progress import progress_of
from stepwatch._analysis.live.state import LiveState, live_state
from stepwatch._analysis.process import ProcessReader
from stepwatch._analysis.ranks import status
from stepwatch._analysis.ranks.attempts import start_order
from stepwatch._analysis.ranks.culprit import STILL_S, state_of, with_culprit
from stepwatch._analysis.results import Progress
from stepwatch._analysis.training import Training
from stepwatch._runfile import folders
from stepwatch._runfile.chunks import NewerVersionError
from stepwatch._runfile.format import RunFileError
from stepwatch._runfile.reader import ProcessFile


class _Followed:
    def __init__(self, path: str) -> None:
        self._reader = ProcessReader(path, is_live=True)
        self.file = self._reader.file

    def refresh(self) -> None:
        self.training = Training.of(self._reader.read())
        self.has_steps = len(self.training.table) > 0


class LiveRun:
    """Of several ranks it follows the lowest. Without `launch`, it takes the latest one."""

    def __init__(self, folder: str, launch: str | None = None, only: str | None = None) -> None:
        self._folder, self._launch, self._only = folder, launch, only
        self._followed: dict[str, _Followed] = {}
        self._peers: dict[str, _Followed] = {}
        self._ignored: set[str] = set()

    def refresh(self) -> LiveState | None:
        """None while no process of the job has written anything."""
        self._read()
        followed = list(self._followed.values())
        launchers = [one.file for one in followed if one.file.meta.get("role") == "launcher"]
        processes = [one for one in followed if one.file.meta.get("role") == "process"]
        if not processes:
            return self._of_launcher(launchers[0]) if launchers else None
        chosen = min(processes, key=_claim)
        if chosen.has_steps:
            self._drop_higher_ranks(chosen)
        state = status.status_of(launchers, [chosen.file])
        if launchers and state != "running" and status.status_of(launchers, []) == "running":
            state = "running" if not chosen.has_steps else state  # its next process may train
        progress = progress_of(chosen.training, state, launchers)
        if chosen.file.rank or (chosen.file.ranks or 0) > 1:
            state, progress = self._among_peers(chosen, state, progress)
        return live_state(chosen.training, state, progress)

    def _among_peers(
        self, chosen: _Followed, state: str, progress: Progress
    ) -> tuple[str, Progress]:
        """The other ranks are read only while this one doesn't move."""
        own = status.own_status(chosen.file)
        moves = chosen.training.process.thread.silences.ns / 1e9 < STILL_S and not progress.hang
        if own == "finished" or (own == "running" and moves):
            return state, progress
        latest = {chosen.file.rank: chosen}
        for peer in sorted(self._read_peers(chosen), key=lambda one: start_order(one.file)):
            latest[peer.file.rank] = chosen if peer.file.rank == chosen.file.rank else peer
        ranks = [state_of(one.training) for _, one in sorted(latest.items())]
        if any(one.status == "running" for one in ranks):
            state = "running"
        return state, with_culprit(progress, ranks) if len(ranks) > 1 else progress

    def _read_peers(self, chosen: _Followed) -> Iterator[_Followed]:
        for path in folders.files_of(os.path.dirname(chosen.file.path)):
            if os.path.basename(path).startswith("process") and path != chosen.file.path:
                peer = self._peers.setdefault(path, _Followed(path))
                with contextlib.suppress(RunFileError):
                    peer.refresh()
                    # Not one of an earlier attempt, which was over when this one began.
                    if peer.file.ranks and peer.file.unix_until >= chosen.file.meta["unix_time"]:
                        yield peer

    def _of_launcher(self, launcher: ProcessFile) -> LiveState | None:
        state = status.status_of([launcher], [])
        return None if state == "running" else LiveState(launcher.meta["name"], state)

    def _read(self) -> None:
        paths = [self._only] if self._only else folders.files_of(self._folder)
        if self._launch is None:
            self._launch = folders.latest_launch(paths)
        for path in paths:
            if path in self._ignored or os.path.basename(path).startswith("worker"):
                continue
            launch = path in self._followed or folders.meta_of(path).get("launch")
            if launch not in (True, None, self._launch) and self._launch is not None:
                self._ignored.add(path)
                continue
            followed = self._followed.pop(path, None) or _Followed(path)
            try:
                followed.refresh()
            except NewerVersionError:
                raise
            except RunFileError:  # it may have only just been made
                continue
            if self._launch in (None, followed.file.meta.get("launch")):
                self._followed[path] = followed

    def _drop_higher_ranks(self, chosen: _Followed) -> None:
        for path, other in list(self._followed.items()):
            if other.file.rank > chosen.file.rank and other.file.meta["role"] == "process":
                self._ignored.add(path)
                del self._followed[path]


def _claim(followed: _Followed) -> tuple[bool, bool, int, float]:
    """Before the first step ends, a process with marks goes before one that only launches it."""
    file, silent_ns = followed.file, followed.training.process.thread.silences.ns
    return not followed.has_steps, silent_ns >= file.until - file.start, file.rank, -file.written_at
