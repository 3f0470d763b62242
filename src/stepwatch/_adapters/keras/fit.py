"""`fit`, `evaluate` and saving.

No callback is added: a batch callback would make JAX wait for its device, and on two of the
back ends it couldn't tell the fetch from the step.
"""

from __future__ import annotations

import importlib
from typing import Any

from stepwatch._adapters import spans, trainer
from stepwatch._adapters.keras import epoch as epochs
from stepwatch._adapters.patches import Patches
from stepwatch._adapters.stand_ins import Advised
from stepwatch._adapters.torch.probes import probes_of
from stepwatch._recorder import names, settings
from stepwatch._recorder.hot import Replayer, core
from stepwatch._runfile import phases

_EPOCHS = {"tensorflow": epochs.OnTensorFlow, "jax": epochs.OnJax, "torch": epochs.OnTorch}
_ITERATORS = {
    "tensorflow": "TFEpochIterator",
    "jax": "JAXEpochIterator",
    "torch": "TorchEpochIterator",
}


def attach(patches: Patches, keras: Any) -> None:
    if not hasattr(keras, "ops"):  # that came with Keras 3
        from stepwatch._adapters.keras import version_2

        version_2.attach(patches, keras)
        _attach_epochs(patches, keras, version_2.OnKeras2)
    elif (backend := keras.backend.backend()) not in _EPOCHS:
        patches.lose("steps")
    elif _attach_back_end(patches, backend):
        _attach_epochs(patches, keras, _EPOCHS[backend])
    patches.time(keras.Model, "evaluate", spans.VALIDATION, phases.VALIDATION)
    patches.time(keras.Model, "predict", spans.PREDICTION, None)
    for save in ("Model.save", "Model.save_weights", "saving.save_model", "models.save_model"):
        patches.time(keras, save, spans.CHECKPOINT, phases.CHECKPOINT)


def _attach_back_end(patches: Patches, backend: str) -> bool:
    """Returns whether its steps can be seen."""
    optimizer = importlib.import_module("keras.src").optimizers.base_optimizer.BaseOptimizer
    if backend == "torch":
        probes_of(patches).put(optimizer, "apply", spans.AROUND_OPTIMIZER, phases.OPTIMIZER)
    elif backend == "tensorflow":
        from stepwatch._adapters.tensorflow import functions

        patches.advise(optimizer, "apply", functions.time_optimizer, "updates")
        optional = importlib.import_module("tensorflow.python.data.ops.optional_ops")
        patches.advise(optional, "_OptionalImpl.get_value", epochs.see_batch, "samples")
    loops = importlib.import_module(f"keras.src.backend.{backend}.trainer")
    timing = Replayer(core, epochs.time_next, by_subject=True)
    return bool(patches.advise(loops, f"{_ITERATORS[backend]}.__next__", timing, "steps"))


def _attach_epochs(patches: Patches, keras: Any, kind: type[epochs.Epoch]) -> None:
    def on_epoch_begin(listeners: Any, epoch: int, logs: Any = None) -> Advised:
        if spans.MARK_IN_LOOP.ready():
            sizes = listeners.params or {}
            trainer.plan(epochs=sizes.get("epochs"), steps_per_epoch=sizes.get("steps"))
            trainer.epoch_starts(epoch)
        yield
        epochs.end_steps()
        # Not by the property: on JAX that would copy the state back.
        model = vars(listeners).get("_model") or vars(listeners).get("model")
        if spans.MARK_IN_LOOP.ready() and getattr(model, "train_function", None):
            kind.start(model)
            _note_flags(model, kind)

    def on_epoch_end(listeners: Any, epoch: int, logs: Any = None) -> Advised:
        epochs.end_steps()
        yield
        trainer.epoch_ends()

    patches.advise(keras.callbacks.CallbackList, "on_epoch_begin", on_epoch_begin, "steps")
    patches.advise(keras.callbacks.CallbackList, "on_epoch_end", on_epoch_end, "epochs")
    # By then, Keras has made numbers of the logs.
    patches.advise(keras.callbacks.History, "on_epoch_end", _log, None)
    patches.on_undo(epochs.end_steps)
    # An epoch that is stopped early goes straight on to its validation.
    for after in ("_get_metrics_result_or_logs", "_validate_and_get_metrics_result"):
        patches.advise(keras.Model, after, _after_steps, None)


def _log(history: Any, epoch: int, logs: Any = None) -> None:
    trainer.log(logs)


def _note_flags(model: Any, kind: type[epochs.Epoch]) -> None:
    if kind is not epochs.OnTorch and model.run_eagerly:
        settings.flag_is_on("run_eagerly", "run_eagerly")
    if kind is epochs.OnJax:
        from stepwatch._adapters.jax import xla_compiles

        xla_compiles.note_flags(is_jitted=model.jit_compile and not model.run_eagerly)


def _after_steps(*_: Any, **__: Any) -> None:
    if not core.inside(names.VALIDATION):
        epochs.end_steps()
