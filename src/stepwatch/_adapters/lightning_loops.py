"""Lightning's loops, under either of its two package names. PyTorch's adapter splits each step."""

from __future__ import annotations

import contextlib
from typing import Any

from stepwatch._adapters import spans, trainer
from stepwatch._adapters.patches import Patches
from stepwatch._adapters.stand_ins import Advised, after, instead_of, within
from stepwatch._adapters.torch import padding_counter
from stepwatch._recorder import names
from stepwatch._recorder.batch_sizes import batch_size
from stepwatch._recorder.hot import CallFailed, core
from stepwatch._runfile import ops, phases

_COUNTERS = ("step", "epoch")  # logged beside the metrics


def attach(patches: Patches, lightning: Any) -> None:
    steps = _LightningSteps()
    loops, epoch_loop = lightning.loops, "training_epoch_loop._TrainingEpochLoop"
    if patches.advise(loops, f"{epoch_loop}.advance", steps.advance, "steps"):
        fetcher = "fetchers._PrefetchDataFetcher"
        patches.advise(loops, f"{epoch_loop}.run", after(lambda _: trainer.steps_end()), None)
        patches.advise(loops, f"{fetcher}.__next__", steps.time_fetch, phases.DATA)
        patches.time(loops, f"{fetcher}.__iter__", spans.DATA, phases.DATA)
    patches.advise(loops, "fit_loop._FitLoop.advance", _epoch_starts, "epochs")
    patches.advise(loops, "fit_loop._FitLoop.on_advance_end", after(steps.end_epoch), None)
    connector = lightning.trainer.connectors.logger_connector.logger_connector
    patches.advise(connector, "convert_tensors_to_scalars", steps.keep_metrics, None)
    patches.time(loops, "evaluation_loop._EvaluationLoop.run", spans.VALIDATION, phases.VALIDATION)
    # `ModelCheckpoint` saves from a hook of the validation loop, which would keep that time.
    saving = instead_of(spans.VALIDATION, spans.CHECKPOINT)
    patches.advise(lightning, "Trainer.save_checkpoint", saving, phases.CHECKPOINT)
    strategy = lightning.strategies.Strategy
    patches.time(strategy, "batch_to_device", spans.TRANSFER, phases.TRANSFER)
    # With the loss, and whether or not the step calls a module.
    patches.time(strategy, "training_step", spans.FORWARD, None)
    patches.time(strategy, "validation_step", spans.FORWARD, None)


class _LightningSteps:
    def __init__(self) -> None:
        self._awaits_batch = False
        self._metrics: dict[str, Any] = {}

    def keep_metrics(self, _: Any) -> Advised:
        """Advises Lightning's own reading of the metrics that it gives to its loggers."""
        self._metrics.update((yield))

    def end_epoch(self, loop: Any) -> None:
        """Records the epoch's latest metrics, as far as Lightning has made numbers of them."""
        logged, self._metrics = self._metrics, {}
        shown = loop.trainer._logger_connector._progress_bar_metrics
        trainer.log({name: one for name, one in (logged | shown).items() if name not in _COUNTERS})
        trainer.epoch_ends()

    def advance(self, loop: Any, /, *_: Any, **__: Any) -> Advised:
        trainer.step_starts()
        self._awaits_batch, done_before = True, loop.batch_progress.total.completed
        # No sooner: a checkpoint from a batch-end hook is one short, until the epoch loop's reset.
        trainer.resumes_at(done_before)
        with contextlib.suppress(CallFailed):
            yield
        # A step that takes `dataloader_iter` fetches for itself.
        if self._awaits_batch and loop.batch_progress.total.completed > done_before:
            trainer.step_has_batch(ops.UNKNOWN_SIZE)
        self._awaits_batch = False

    def time_fetch(self, fetcher: Any) -> Advised:
        fetched = yield from within(spans.DATA)
        if self._awaits_batch and not core.inside(names.VALIDATION):
            self._awaits_batch = False
            # From 2.1 on, the batch comes with its index and its loader's.
            is_indexed = type(fetched) is tuple and [*map(type, fetched[1:])] == [int, int]
            batch = fetched[0] if is_indexed else fetched
            trainer.step_has_batch(batch_size(batch), trainer.tokens_in(batch))
            padding_counter.count_by_mask(batch)


def _epoch_starts(loop: Any) -> None:
    owner = loop.trainer
    steps = owner.max_steps * owner.accumulate_grad_batches
    trainer.plan(epochs=owner.max_epochs, steps=steps, steps_per_epoch=owner.num_training_batches)
    trainer.loads_from(owner.train_dataloader)
    trainer.epoch_starts(owner.current_epoch)
