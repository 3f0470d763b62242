"""What a trial trained on and what came of it, and the facts that suggest other trials.

It goes into a file of its own beside the run's, which holds no trace of a job's data.
"""

from __future__ import annotations

import dataclasses
import json
import os
import random
import sys
import weakref
from dataclasses import dataclass, field
from typing import Any

from stepwatch._adapters.patches import Patches
from stepwatch._adapters.stand_ins import Advised
from stepwatch._changes import tensorflow
from stepwatch._changes.change import AfterImport, CallArguments, before, is_called_by
from stepwatch._recorder import faults, hot, marks, session
from stepwatch._recorder.batch_sizes import batch_size
from stepwatch._runfile import ops
from stepwatch._trial import seeds

_FILE, _ASKED = "evidence.json", "asked-which-worker"
_MOST_BATCHES = 20_000
_MOST_WEIGHTS = 20_000_000
_JAX_UPDATE = 8  # at which JAX's arrays are summed: the shortest trial gets that far


@dataclass
class PassChecksums:
    """One pass over a DataLoader, as checksums."""

    is_iterable: bool
    workers: int
    batches: list[int | None] = field(default_factory=list)
    rows: list[int] = field(default_factory=list)
    samples: int = 0
    is_whole: bool = False


@dataclass
class Evidence:
    passes: list[PassChecksums] = field(default_factory=list)
    losses: dict[str, float] = field(default_factory=dict)  # by step, in order
    generators: dict[str, int] = field(default_factory=dict)  # their state at each of those
    weights: dict[str, int] = field(default_factory=dict)  # by the step at which they were read
    asks_which_worker: bool = False  # as a dataset that shards itself does
    facts: dict[str, Any] = field(default_factory=dict)


def read(folder: str) -> Evidence:
    try:
        with open(os.path.join(folder, _FILE), encoding="ascii") as file:
            found = json.load(file)
    except (OSError, ValueError):
        return Evidence()
    found["passes"] = [PassChecksums(**one) for one in found["passes"]]
    found["asks_which_worker"] = os.path.exists(os.path.join(folder, _ASKED))
    return Evidence(**found)


def collect(config: dict[str, Any], after_import: AfterImport) -> None:
    """Makes this process of a trial leave its evidence in the run's folder."""
    EvidenceCollector(Patches(), config["folder"]).attach(after_import)


class EvidenceCollector:
    def __init__(self, patches: Patches, folder: str) -> None:
        self._patches, self._folder = patches, folder
        self._reset()
        session.on_start.append(self._reset)
        session.on_close.append(self._write)

    def _reset(self) -> None:
        self._found = Evidence()
        self._open: weakref.WeakKeyDictionary[Any, PassChecksums] = weakref.WeakKeyDictionary()
        self._losses: dict[str, Any] = {}  # read at the end: now would wait for the device
        self._optimizers: list[Any] = []
        self._keras_model: Any = None
        self._batches = self._updates = 0

    def attach(self, after_import: AfterImport) -> None:
        after_import("torch", self._in_torch)
        after_import("transformers.modeling_utils", self._in_transformers)
        after_import("keras", self._in_keras)
        after_import("tensorflow", self._in_tensorflow)
        after_import("jax", lambda _: hot.observe(self._in_jax))
        self._before(random, "seed", lambda _: self._found.facts.update(seeds_python=True))

    def _before(self, root: Any, path: str, look: Any) -> None:
        before(self._patches, root, path, look)

    def _in_torch(self, torch: Any) -> None:
        from stepwatch._trial import digests

        def at_backward(call: CallArguments) -> None:
            loss = call.get("tensors")
            loss = loss[0] if isinstance(loss, (list, tuple)) else loss
            if isinstance(loss, torch.Tensor) and len(self._losses) < _MOST_BATCHES:
                step = str(len(self._losses))
                self._losses[step] = loss.detach().mean() if loss.dim() else loss.detach().clone()
                self._found.generators[step] = digests.of_values(torch.get_rng_state())
                self._found.facts["device"] = loss.device.type

        def at_new_optimizer(call: CallArguments) -> None:
            self._optimizers = [*self._optimizers[-3:], call.get("self")]

        def at_asking(_: CallArguments) -> None:
            run, by_torch = session.current, is_called_by("torch.utils.data._utils.collate")
            if is_in_worker() is not None and run and not by_torch and run.first_time(_ASKED):
                open(os.path.join(self._folder, _ASKED), "w").close()

        is_in_worker = torch.utils.data.get_worker_info
        self._before(torch, "autograd.backward", at_backward)
        self._before(torch, "optim.Optimizer.__init__", at_new_optimizer)
        self._before(torch, "utils.data.get_worker_info", at_asking)
        iterator = "utils.data.dataloader._BaseDataLoaderIter"
        self._before(torch, f"{iterator}._reset", lambda call: self._open.pop(call.args[0], None))
        self._patches.advise(torch, f"{iterator}.__next__", self._at_fetch, None)

    def _at_fetch(self, iterator: Any) -> Advised:
        from stepwatch._trial import digests

        if self._batches >= _MOST_BATCHES:
            return
        if iterator not in self._open:
            self._open[iterator] = PassChecksums(
                bool(iterator._dataset_kind), iterator._num_workers
            )
            self._found.passes.append(self._open[iterator])
        one = self._open[iterator]
        try:
            batch = yield
        except hot.CallFailed as failed:
            one.is_whole = isinstance(failed.error, StopIteration)
            return
        marks.pause()
        try:
            size = max(1, batch_size(batch))
            whole, rows = digests.of_batch(batch, size)
        finally:
            marks.resume()
        one.batches.append(whole)
        one.rows += rows
        one.samples += size
        self._batches += 1

    def _in_transformers(self, module: Any) -> None:
        def at_model(call: CallArguments) -> None:
            if getattr(call.get("config"), "_attn_implementation", None) == "eager":
                self._found.facts["eager_attention"] = True

        def at_checkpointing(_: CallArguments) -> None:
            self._found.facts["gradient_checkpointing"] = True

        self._before(module, "PreTrainedModel.__init__", at_model)
        self._before(module, "PreTrainedModel.gradient_checkpointing_enable", at_checkpointing)

    def _in_keras(self, keras: Any) -> None:
        epochs = [0]

        def at_epoch(call: CallArguments) -> None:
            model = call.get("self")._model
            epochs[0] += 1
            self._keras_model = model
            backend, count = keras.backend.backend(), model.steps_per_execution
            self._found.facts.update(keras=backend, steps_per_execution=count)

        def at_batch(call: CallArguments) -> None:
            loss = (call.get("logs") or {}).get("loss")  # the epoch's mean so far
            if loss is not None and len(self._losses) < _MOST_BATCHES:
                self._losses[f"{epochs[0]}:{call.get('batch')}"] = loss

        self._before(keras, "callbacks.CallbackList.on_epoch_begin", at_epoch)
        if keras.backend.backend() != "torch":
            self._before(keras, "callbacks.CallbackList.on_train_batch_end", at_batch)

    def _in_tensorflow(self, module: Any) -> None:
        def at_pass(call: CallArguments) -> None:
            if not tensorflow.is_prefetched(call.get("self")):
                self._found.facts["unprefetched"] = True

        self._before(module, "data.Dataset.__iter__", at_pass)

    def _in_jax(self, op: int, subject: int, value: int) -> None:
        self._updates += op in (ops.STEP, ops.BACKWARD, ops.UPDATE)
        if self._updates == _JAX_UPDATE:
            hot.unobserve(self._in_jax)
            # Other frameworks import JAX and never start it.
            if getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None):
                with faults.guard("a trial's weights are not checked"):
                    self._read_jax(sys.modules["jax"])

    def _read_jax(self, jax: Any) -> None:
        """Takes all live arrays as the loss, since a jitted step's loss has no name."""
        from stepwatch._trial import digests

        self._found.facts["jax_uncached"] = jax.config.jax_compilation_cache_dir is None
        floats = (one for one in jax.live_arrays() if "float" in one.dtype.name)
        arrays = [one for one in floats if 1 < one.size <= _MOST_WEIGHTS]
        if arrays and not self._losses:  # only like sets of arrays are compared
            shapes = digests.of_values(sorted(one.shape for one in arrays))
            sums = sorted(map(digests.of_values, arrays))
            self._found.weights[f"shapes {shapes}"] = digests.of_values(sums)

    def _write(self, status: str) -> None:
        found = self._found
        is_first = session.current is not None and not session.current.rank
        if not (is_first and self._has_trained()):
            return
        found.losses = {step: float(loss) for step, loss in self._losses.items()}
        found.facts |= _facts_at_the_end(found.facts)
        self._read_weights()
        with open(os.path.join(self._folder, _FILE), "w", encoding="ascii") as file:
            json.dump(dataclasses.asdict(found), file)

    def _has_trained(self) -> bool:
        """Whether this process trained, unlike a loader's worker or a helper."""
        is_the_script = session.current is not None and session.current.flusher.eager
        is_first_to_end = not os.path.exists(os.path.join(self._folder, _FILE))
        return bool(self._losses or self._updates or (is_the_script and is_first_to_end))

    def _read_weights(self) -> None:
        from stepwatch._trial import digests

        # On JAX, a model that is stopped within `fit` has no weights of its own.
        if self._found.facts.get("keras") == "tensorflow":
            model = self._keras_model
            if model.count_params() <= _MOST_WEIGHTS:
                step = str(int(model.optimizer.iterations.numpy()))
                self._found.weights[step] = digests.of_values(model.get_weights())
        groups = [group for one in self._optimizers for group in getattr(one, "param_groups", ())]
        weights, size = [], 0
        for weight in (weight for group in groups for weight in group["params"]):
            self._found.facts["convolves"] = self._found.facts.get("convolves") or weight.dim() == 4
            size += weight.numel()
            if size <= _MOST_WEIGHTS and type(weight).__name__ in ("Parameter", "Tensor"):
                weights.append(weight)
        if weights:
            self._found.weights[str(len(self._losses))] = digests.of_values(weights)


def _facts_at_the_end(known: dict[str, Any]) -> dict[str, Any]:
    facts = {"cuda_launch_blocking": os.environ.get("CUDA_LAUNCH_BLOCKING", "0") != "0"}
    if "keras" in known:
        facts["unseeded"] = not known.get("seeds_python")
    elif "device" in known:
        facts["unseeded"] = sys.modules["torch"].initial_seed() == seeds.SEED
    if known.get("device") == "cuda":
        facts["lacks_tf32"] = sys.modules["torch"].get_float32_matmul_precision() == "highest"
    return facts
