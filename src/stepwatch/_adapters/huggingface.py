"""The Hugging Face Trainer, and accelerate. PyTorch's adapter splits each step."""

from __future__ import annotations

from functools import partial
from typing import Any

from stepwatch._adapters import spans, trainer
from stepwatch._adapters.patches import Patches
from stepwatch._adapters.stand_ins import Advised, within
from stepwatch._passive import attribute, length_of
from stepwatch._passive.storage import instance_dict
from stepwatch._recorder.batch_sizes import batch_size
from stepwatch._runfile import phases


def attach_trainer(patches: Patches, module: Any) -> None:
    steps, older = _TrainerSteps(), _OlderTrainerSteps()
    if patches.advise(module, "Trainer.get_batch_samples", steps.time_fetch, None):
        _attach_events(patches, module.CallbackHandler, carries_over=False)
        patches.advise(module, "CallbackHandler.on_substep_end", steps.after_substep, "steps")
    elif patches.advise(module, "Trainer._prepare_inputs", older.see, "steps"):
        _attach_events(patches, module.CallbackHandler, carries_over=True)
        patches.advise(module, "CallbackHandler.call_event", older.on_event, "steps")
        patches.advise(module, "Trainer._maybe_log_save_evaluate", older.after_update, "steps")
    patches.time(module, "Trainer.evaluate", spans.VALIDATION, phases.VALIDATION)
    patches.time(module, "Trainer._save_checkpoint", spans.CHECKPOINT, phases.CHECKPOINT)
    patches.time(module, "Trainer.save_model", spans.CHECKPOINT, None)


def _attach_events(patches: Patches, handler: type, *, carries_over: bool) -> None:
    """An epoch's evaluation and its checkpoint come after `on_epoch_end`."""
    patches.advise(handler, "on_epoch_begin", partial(_epoch_starts, carries_over), "epochs")
    patches.advise(handler, "on_epoch_end", lambda *_, **__: trainer.steps_end(), "epochs")
    patches.advise(handler, "on_train_end", lambda *_, **__: trainer.epoch_ends(), "epochs")
    patches.advise(handler, "on_log", _log, None)


def attach_models(patches: Patches, module: Any) -> None:
    patches.time(module, "PreTrainedModel.save_pretrained", spans.CHECKPOINT, None)


def attach_accelerate(patches: Patches, module: Any) -> None:
    for save in ("save_state", "save_model"):
        patches.time(module, f"Accelerator.{save}", spans.CHECKPOINT, phases.CHECKPOINT)


class _TrainerSteps:
    """The Trainer fetches all of an update's batches first: the first step bears that wait.

    Steps follow its events and not `training_step`, which subclasses replace.
    """

    def __init__(self) -> None:
        self._waiting: list[tuple[int, int | None]] = []

    def time_fetch(self, owner: Any, /, *_: Any, **__: Any) -> Advised:
        trainer.step_starts()
        fetched = yield from within(spans.DATA)
        # In trl, each step fetches the prompts of a whole generation, and learns from its part.
        parts = instance_dict(attribute(owner, "args")).get("steps_per_generation") or 1
        self._waiting = [(batch_size(one) // parts, trainer.tokens_in(one)) for one in fetched[0]]
        self._next_batch()

    def _next_batch(self) -> None:
        if self._waiting:
            trainer.step_has_batch(*self._waiting.pop(0))

    def after_substep(self, *_: Any, **__: Any) -> Advised:
        control = yield
        if not (control.should_epoch_stop or control.should_training_stop):
            trainer.step_starts()
            self._next_batch()


class _OlderTrainerSteps:
    """Before transformers 4.46, the Trainer iterates over its loader, a batch for each step."""

    def __init__(self) -> None:
        self._is_in_an_epoch = self._awaits_batch = False

    def see(self, _: Any, inputs: Any) -> None:
        if self._awaits_batch:
            self._awaits_batch = False
            trainer.step_has_batch(batch_size(inputs), trainer.tokens_in(inputs))

    def on_event(self, handler: Any, event: str, *_: Any, **__: Any) -> Advised:
        if event == "on_epoch_end":
            self._is_in_an_epoch = self._awaits_batch = False
        elif event in ("on_substep_end", "on_step_end"):
            self.see(None, None)  # a `training_step` of the user's may prepare no inputs
        if event in ("on_epoch_begin", "on_substep_end"):
            self._is_in_an_epoch = True
            self._start_step((yield))

    def after_update(self, owner: Any, /, *_: Any, **__: Any) -> Advised:
        yield
        self._start_step(owner.control)

    def _start_step(self, control: Any) -> None:
        if self._is_in_an_epoch and not (control.should_epoch_stop or control.should_training_stop):
            self._awaits_batch = True
            trainer.step_starts()


def _epoch_starts(
    carries_over: bool, handler: Any, args: Any, state: Any, *_: Any, **__: Any
) -> None:
    per_update, number = args.gradient_accumulation_steps, int(state.epoch or 0)
    length = length_of(handler.train_dataloader)

    def steps_in(updates: int) -> int:
        """An epoch's last update may have fewer steps."""
        # Before 4.46, the steps that are left over count towards the next epoch's first update.
        if not length or (carries_over and length > per_update):
            return int(updates * per_update)
        epochs, rest = divmod(updates, -(-length // per_update))
        return int(epochs * length + rest * per_update)

    epochs = state.num_train_epochs if length else None
    trainer.plan(epochs=epochs, steps=steps_in(state.max_steps), steps_per_epoch=length)
    trainer.loads_from(handler.train_dataloader)
    trainer.resumes_at(steps_in(state.global_step))
    trainer.epoch_starts(number)


def _log(handler: Any, args: Any, state: Any, control: Any, logs: Any, **_: Any) -> None:
    trainer.log({"loss": logs.get("loss"), "val_loss": logs.get("eval_loss")})
