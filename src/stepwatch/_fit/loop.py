"""`fit`'s loop over epochs and batches, with its snapshots."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

from stepwatch._api.report import Report
from stepwatch._devices.metrics import log
from stepwatch._fit.epoch_data import EpochData
from stepwatch._fit.interrupts import Interrupts
from stepwatch._fit.means import RunningMeans, Sums, as_metrics
from stepwatch._fit.scalar_writer import TensorBoardLog
from stepwatch._fit.snapshots import Snapshots, model_in, state_of
from stepwatch._recorder.epoch_marks import epochs as marked_epochs
from stepwatch._recorder.hot import phase
from stepwatch._runfile import phases

Step = Callable[[Any], Any]
WithPath = Callable[[str], object]


@dataclass
class FitState:
    """What a snapshot holds of the loop."""

    epochs_done: int = 0
    step: int = 0
    in_epoch: int = 0
    sums: Sums = field(default_factory=dict)
    history: list[dict[str, Any]] = field(default_factory=list)


@dataclass(frozen=True)
class FitResult:
    """`history` has one entry an epoch. `snapshot` is the path that `load` would be given."""

    history: list[dict[str, Any]]
    report: Report
    snapshot: str | None

    def __repr__(self) -> str:
        return repr(self.report)


@dataclass(kw_only=True)
class FitLoop:
    train_step: Step
    evaluate: Step | None
    data: EpochData
    evaluation_sets: dict[str, EpochData]  # by their keys in the history
    epochs: int
    unit: str
    plots: TensorBoardLog
    snapshots: Snapshots
    save: WithPath | None
    save_every: int
    output: WithPath | None
    interrupts: Interrupts
    state: FitState = field(default_factory=FitState)
    snapshot: str | None = None

    def resume(self, load: WithPath) -> None:
        if folder := self.snapshots.latest():
            path = model_in(folder)
            try:
                self.state = FitState(**state_of(folder))
            except (OSError, TypeError, ValueError) as error:
                raise ValueError(
                    f"fit() can't resume from {folder}: {error}. "
                    "Move that folder away to resume from the one before."
                ) from None
            load(path)
            self.snapshot, self.plots.resumed_at = path, self.state.step

    def run(self) -> None:
        state = self.state
        for epoch in marked_epochs(self.epochs, start=state.epochs_done):
            entry = self._epoch(epoch)
            if entry is not None:
                state.history.append(entry)
                state.epochs_done, state.in_epoch, state.sums = epoch + 1, 0, {}
            stops = self._stops()
            if stops or epoch + 1 == self.epochs or (epoch + 1) % self.save_every == 0:
                self._save(epoch + 1)
                if self._stops():  # perhaps since the save began
                    return

    def _stops(self) -> bool:
        return self.interrupts.is_due(self.state.step)

    def _epoch(self, epoch: int) -> dict[str, Any] | None:
        """Trains and evaluates for one epoch. Returns its history entry, or None if interrupted."""
        state = self.state
        means = RunningMeans(state.sums, self._plot_batch)

        def batches() -> Any:
            return self.data.batches("train", self.unit, start=state.step, skip=state.in_epoch)

        with contextlib.closing(self._until_interrupted(batches)) as guarded:
            for batch, weight in guarded:
                metrics = as_metrics(self.train_step(batch), "the training step")
                log(**metrics)
                state.step, state.in_epoch = state.step + 1, state.in_epoch + 1
                means.add(metrics, weight, state.step)
        entry: dict[str, Any] = {"epoch": epoch + 1, "step": state.step, "train": means.result()}
        for key, source in self.evaluation_sets.items():
            if not self._stops():
                entry[key] = self._evaluate_on(key, source)
        if self._stops():
            return None
        curves = {
            "train": entry.get("train_set", entry["train"]),
            "validation": entry.get("validation", {}),
        }
        for mode, values in curves.items():
            for name, value in values.items():
                self.plots.write(mode, state.step, name, value)
        return entry

    def _plot_batch(self, step: int, name: str, value: float) -> None:
        self.plots.write("train", step, f"batch/{name}", value)

    def _evaluate_on(self, key: str, source: EpochData) -> dict[str, float]:
        assert self.evaluate is not None
        means, prefix = RunningMeans({}), "train-set " if key == "train_set" else ""
        done = 0

        def batches() -> Any:
            return source.batches("validation", self.unit, skip=done)

        with contextlib.closing(self._until_interrupted(batches)) as guarded:
            for batch, weight in guarded:
                metrics = as_metrics(self.evaluate(batch), "the evaluation function")
                log(**{prefix + name: value for name, value in metrics.items()})
                means.add(metrics, weight, 0)
                done += 1
        return means.result()

    def _until_interrupted(self, remaining: Callable[[], Any], may_retry: bool = True) -> Any:
        """Yields the batches of `remaining()` until the loop should stop."""
        with contextlib.closing(remaining()) as batches:
            while not self._stops():
                try:
                    item = next(batches, None)
                except Exception:
                    if self.interrupts.received is None or not may_retry:
                        raise
                    # The signal has ended the loader's workers, and other ranks may wait for us.
                    if not self._stops():
                        yield from self._until_interrupted(remaining, may_retry=False)
                    return
                if item is None:
                    return
                yield item

    def _save(self, epoch: int) -> None:
        if self.save is None:
            return
        with phase(phases.CHECKPOINT):
            folder = self.snapshots.write(self.save, epoch, self.state.step, asdict(self.state))
            self.snapshot = model_in(folder)
            if self.output is not None:
                with phase("output"):
                    self.output(os.path.basename(folder))
