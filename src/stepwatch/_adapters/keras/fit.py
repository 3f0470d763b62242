"""`fit`, `evaluate` and saving.

No callback is added: a batch callback would make JAX wait for its device, and on two of the
back ends it couldn't tell the fetch from the step.
"""

from __future__ import annotations

import importlib
from typing import Any

from stepwatch._adapters import spans, trainer
from stepwatch._adapters.keras import epoch
from stepwatch._adapters.patches import Patches
from stepwatch._adapters.torch.probes import probes_of
from stepwatch._adapters.wrappers import Function, around, wrapper
from stepwatch._recorder import faults, names
from stepwatch._recorder.hot import core
from stepwatch._runfile import phases

_EPOCHS = {"tensorflow": epoch.OnTensorFlow, "jax": epoch.OnJax, "torch": epoch.OnTorch}
_ITERATORS = {
    "tensorflow": "TFEpochIterator",
    "jax": "JAXEpochIterator",
    "torch": "TorchEpochIterator",
}


def attach(patches: Patches, keras: Any) -> None:
    if not keras.__version__.startswith("2.") and (backend := keras.backend.backend()) in _EPOCHS:
        _attach(patches, keras, backend)
    else:
        patches.lose("steps")


def _attach(patches: Patches, keras: Any, backend: str) -> None:
    source = importlib.import_module("keras.src")
    loops = importlib.import_module(f"keras.src.backend.{backend}.trainer")
    callbacks = keras.callbacks.CallbackList

    def on_epoch_begin(notify: Function) -> Function:
        @wrapper(notify)
        def begin(listeners: Any, number: int, *args: Any, **kwargs: Any) -> None:
            if spans.MARK_IN_LOOP.ready():
                sizes = listeners.params or {}
                trainer.plan(epochs=sizes.get("epochs"), steps_per_epoch=sizes.get("steps"))
                trainer.epoch_starts(number)
            notify(listeners, number, *args, **kwargs)
            epoch.end_steps()
            if spans.MARK_IN_LOOP.ready():
                with faults.guard("Keras's steps are not measured"):
                    # Not `.model`: on JAX that would copy the state back.
                    _EPOCHS[backend].start(listeners._model)

        return begin

    def on_epoch_end(notify: Function) -> Function:
        @wrapper(notify)
        def end(listeners: Any, number: int, logs: Any = None) -> None:
            epoch.end_steps()
            trainer.log(logs)
            notify(listeners, number, logs)
            trainer.epoch_ends()

        return end

    if patches.wrap(loops, f"{_ITERATORS[backend]}.__next__", epoch.time_next, "steps"):
        patches.wrap(callbacks, "on_epoch_begin", on_epoch_begin, "steps")
        patches.wrap(callbacks, "on_epoch_end", on_epoch_end, "epochs")
    patches.on_undo(epoch.end_steps)
    patches.time(keras.Model, "evaluate", spans.VALIDATION, phases.VALIDATION)
    # An epoch that is stopped early goes straight on to its validation.
    patches.wrap(keras.Model, "_get_metrics_result_or_logs", around(_after_steps, None), None)
    for save in ("Model.save", "Model.save_weights", "saving.save_model", "models.save_model"):
        patches.time(keras, save, spans.CHECKPOINT, phases.CHECKPOINT)
    optimizer = source.optimizers.base_optimizer.BaseOptimizer
    if backend == "torch":
        probes_of(patches).put(optimizer, "apply", spans.AROUND_OPTIMIZER, phases.OPTIMIZER)
    elif backend == "tensorflow":
        from stepwatch._adapters.tensorflow import functions

        patches.wrap(optimizer, "apply", functions.time_optimizer, "updates")
        optional = importlib.import_module("tensorflow.python.data.ops.optional_ops")
        patches.wrap(optional, "_OptionalImpl.get_value", epoch.see_batch, "samples")


def _after_steps(model: Any) -> None:
    if not core.inside(names.VALIDATION):
        epoch.end_steps()
