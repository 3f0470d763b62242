"""Keras 2, which was `tf.keras` up to TensorFlow 2.15. Its step fetches inside its own graph."""

from __future__ import annotations

import importlib
from typing import Any

from stepwatch._adapters import trainer
from stepwatch._adapters.keras import epoch as epochs
from stepwatch._adapters.patches import Patches
from stepwatch._adapters.stand_ins import Advised
from stepwatch._adapters.tensorflow import functions
from stepwatch._recorder import session
from stepwatch._runfile import notes
from stepwatch._runfile.ops import UNKNOWN_SIZE


def attach(patches: Patches, keras: Any) -> None:
    source = importlib.import_module(keras.Model.__module__.removesuffix(".engine.training"))
    patches.advise(source, "engine.data_adapter.DataHandler.steps", _see_handler, "samples")
    for optimizer in ("optimizer._BaseOptimizer", "legacy.optimizer_v2.OptimizerV2"):
        patches.advise(
            source.optimizers, f"{optimizer}.apply_gradients", functions.time_optimizer, "updates"
        )


def _see_handler(handler: Any) -> None:
    """The first to be asked for its steps after an epoch begins is the training one."""
    if epochs.current is not None and epochs.current.iterator is None:
        epochs.current.iterator = handler


class OnKeras2(epochs.Epoch):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        if session.current and session.current.first_time("fused"):
            session.note(notes.Warning(message="in Keras 2, the data wait is in compute"))

    def _run(self, iterator: Any) -> Advised:
        trainer.step_starts()
        self._computing = self._span.enter()
        logs = yield
        epochs.follow(logs)
        self._computed()
        steps = int(self.iterator.step_increment) + 1
        self._count(steps, self._samples_in(steps))

    def _samples_in(self, steps: int) -> int:
        """Only arrays have a known size. Their short batch comes last."""
        feed = self.iterator._adapter
        size, batches = feed.batch_size(), feed.get_size()
        if not (size and batches) or self.iterator.inferred_steps != batches:
            return UNKNOWN_SIZE
        is_last = self.steps + steps == batches and feed.has_partial_batch()
        return int(steps * size - (size - feed.partial_batch_size() if is_last else 0))
