"""What the record of a model call, a backward pass or an update says about it."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from types import FrameType
from typing import Any

from stepwatch._adapters.patches import Patches
from stepwatch._adapters.torch import torch_settings
from stepwatch._adapters.torch.accelerators import Accelerators
from stepwatch._adapters.torch.inspection.layer_names import named_layers, own_parameters, unwrapped
from stepwatch._adapters.torch.padding_counter import PaddingCounter
from stepwatch._adapters.torch.probes import probes_of
from stepwatch._adapters.torch.tracing import unobserved
from stepwatch._devices import copies
from stepwatch._passive import attribute, shape_of
from stepwatch._recorder import bounds, call_sites, faults, identities, names, stacks
from stepwatch._recorder.batch_sizes import batch_size
from stepwatch._recorder.call_sites import Site
from stepwatch._recorder.hot import Memo, core
from stepwatch._recorder.hot_types import Description, Repeat, Tensors
from stepwatch._runfile import ops

_MOST_KNOWN_OPTIMIZERS = 4096

Args = tuple[Any, ...]
Kwargs = dict[str, Any]
Describe = Callable[[FrameType, Args, Kwargs], Description]


class Calls:
    def __init__(self, patches: Patches, torch: Any) -> None:
        self._torch, self._tensor = torch, torch.Tensor
        self._accelerators = Accelerators(patches, torch)
        self._probes = probes_of(patches)
        self._grad_enabled = torch.is_grad_enabled
        self._folder = os.path.dirname(torch.__file__) + os.sep
        self._optimizers: dict[tuple[type, object, int], int] = {}
        self._padding: dict[call_sites.Key, PaddingCounter] = {}
        self._has_seen_a_model = False
        self._layout_hook: Any = None

    def describers(self) -> tuple[Memo, Memo, Memo]:
        """Returns those of a model call, a backward pass and an update."""
        frames = call_sites.KEY_FRAMES
        is_observed = self._torch._C._has_torch_function_unary
        tensors = Tensors(self._grad_enabled, self._tensor, is_observed, shape_of)
        return (
            Memo(core, _unseen(self._call), frames, True, tensors),
            Memo(core, _unseen(self._backward), frames + 1, False),
            Memo(core, _unseen(self._update), 0, True),
        )

    def _call(self, frame: FrameType, given: Args, kwargs: Kwargs) -> Description:
        try:
            self._stop_watching_layout()
            module, args = given[0], given[1:]
            flags = self._grad_enabled() | (module.training is not False) << 1
            key = call_sites.key_at(frame, type(module), type(inner := unwrapped(module)), flags)
            site = call_sites.find(key) or self._add_call(key, frame, module, args, kwargs)
            rows, columns, inputs = 0, 0, None
            if (at := site.argument) is not None:
                inputs = args[at] if isinstance(at, int) else kwargs[at]
                rows, columns = self._shape(inputs)
            identities.number_of(module)  # so that the memo forgets it when it goes
            model = 0 if site.is_loss else identities.number_of(inner)
            _, value = ops.pack_call(model, site.number, flags)
            is_counted = not site.is_loss and bounds.call_seen(frame, site.number)
            repeat: Repeat | None = value, at + 1 if isinstance(at, int) else at, is_counted
            if counter := self._padding.get(key):
                repeat = None
                if not counter.count(inputs, args, kwargs):
                    del self._padding[key]
            return *ops.pack_call(model, site.number, flags, rows, columns), repeat
        except (LookupError, AttributeError, TypeError):
            # It has other arguments than at first, or is no real module.
            model = identities.number_of(given[0]) if given else 0
            return *ops.pack_call(model, 0, self._grad_enabled() | ops.TRAIN_MODE), None
        except Exception as error:
            faults.report("a model call is not fully measured", error)
            return 0, ops.LEARNS, None

    def _shape(self, inputs: Any) -> tuple[int, int]:
        if type(inputs) is not self._tensor or inputs.is_nested:
            return max(0, batch_size(inputs)), 0
        shape = inputs.shape
        if not shape or type(shape[0]) is not int:
            return 0, 0
        return shape[0], shape[1] if len(shape) > 1 and type(shape[1]) is int else 0

    def _add_call(
        self, key: call_sites.Key, frame: FrameType, module: Any, args: Any, kwargs: Any
    ) -> Site:
        nn, site = self._torch.nn, call_sites.add(key, frame, self._folder)
        site.learns, site.in_train_mode = self._grad_enabled(), module.training is not False
        # A module with no parameters, such as an augmentation, is as little a model as a loss is.
        weights = [one for _, layer in named_layers(module) for one in own_parameters(layer)]
        site.is_loss = isinstance(module, nn.modules.loss._Loss) or not weights
        if weights:
            self._note_device_of(weights)
        if site.number and not site.is_loss:
            self._has_seen_a_model = True
            torch_settings.note_autocast()
            given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
            sized = (at for at, value in given.items() if self._shape(value)[0])
            site.argument = "input_ids" if "input_ids" in kwargs else next(sized, None)
            inputs: Any = given.get(site.argument)
            if type(inputs) is self._tensor and not inputs.is_nested:
                self._read_layout(site, module, inputs)
            if site.learns:
                self._padding[key] = PaddingCounter(module, site.has_tokens)
        call_sites.changed()
        return site

    def _read_layout(self, site: Site, module: Any, inputs: Any) -> None:
        torch, layers = self._torch, [layer for _, layer in named_layers(module)]
        is_indices = inputs.dtype in (torch.int64, torch.int32)
        embeds = any(isinstance(layer, torch.nn.Embedding) for layer in layers)
        site.has_tokens = is_indices and embeds and inputs.dim() == 2
        if inputs.dim() == 1 and not is_indices:
            first = next((one for one in layers if isinstance(one, torch.nn.Linear)), None)
            site.is_one_sample = first is not None and first.in_features == len(inputs)
            if not site.is_one_sample and unwrapped(module) is not module:
                site.batch_axis = None  # a wrapper's flat input may be several tensors in one
        elif inputs.dim() > 1 and any(map(_is_time_first, layers)):
            site.batch_axis = None
            # A loader knows its batches' sizes, and the compiler would warn of the hook.
            if not (core.seen & names.DATA or self._probes.traceable):
                self._watch_layout(site, tuple(inputs.shape[:2]))

    def _watch_layout(self, site: Site, shape: tuple[int, ...]) -> None:
        """The model may transpose its input, so one call of its time-first layer must tell."""

        def look(layer: Any, args: Any) -> None:
            if _is_time_first(layer):
                self._stop_watching_layout()
                inner: Any = getattr(args[0], "shape", ()) if args else ()
                if len(inner) == 3 and inner[1] in shape:
                    site.batch_axis = int(inner[1] == shape[1])
                    call_sites.changed()

        core.memo_epoch += 1  # so that the next call comes here, and takes the hook off
        self._layout_hook = self._torch.nn.modules.module.register_module_forward_pre_hook(look)

    def _stop_watching_layout(self) -> None:
        hook, self._layout_hook = self._layout_hook, None
        if hook is not None:
            hook.remove()

    def _backward(self, frame: FrameType, args: Args, kwargs: Kwargs) -> Description:
        accumulates = kwargs.get("accumulate_grad", True)
        value = 0 if accumulates else ops.RETURNS_GRADIENTS
        try:
            self._stop_watching_layout()
            key = call_sites.key_at(frame.f_back)
            if call_sites.find(key) is None:
                self._add_backward(key, frame)
                self._note_device_of(args[0] if args else ())  # the model may be bare tensors
            counts_down = bounds.backward_seen(frame, key) if accumulates else None
            return 0, value, None if counts_down is False else (value, None, bool(counts_down))
        except Exception as error:
            faults.report("a backward pass is not fully measured", error)
            return 0, value, None

    def _note_device_of(self, tensors: Any) -> None:
        tensors = tensors if isinstance(tensors, (tuple, list)) else [tensors]
        self._accelerators.model_is_on({t.device for t in tensors if isinstance(t, self._tensor)})

    def _add_backward(self, key: call_sites.Key, frame: FrameType) -> None:
        site = call_sites.add(key, frame, self._folder)
        site.is_backward = True
        if site.frames and not self._has_seen_a_model:  # a model of bare tensors
            while frame.f_back and frame.f_code.co_filename != site.frames[0][0]:
                frame = frame.f_back
            site.differentiable = frozenset(
                name
                for name, value in stacks.variables_of(frame).items()
                if type(value) is self._tensor and value.requires_grad
            )
        call_sites.changed()

    def _update(self, frame: FrameType, args: Args, kwargs: Kwargs) -> Description:
        optimizer = args[0] if args else None
        torch_settings.add_optimizer(optimizer)
        number = identities.find(optimizer) or self._number_of_new(optimizer)
        # A fused optimizer is called even when its gradient scaler has found an overflow.
        if not isinstance(overflow := attribute(optimizer, "found_inf"), self._tensor):
            return 0, number, (number, None, False)
        tell = functools.partial(_note_if_skipped, core.now(), core.track())
        tell(overflow) if overflow.is_cpu else copies.read_later(overflow, tell)
        return 0, number, None

    def _number_of_new(self, optimizer: Any) -> int:
        """One that is made anew for the same parameters, as to change its rate, is the same one."""
        try:
            parameters = [p for group in optimizer.param_groups for p in group["params"]]
            # Not by Python's weak references: torch refuses to swap a tensor that has one, and
            # torch 2.1 leaves those to a storage dangling.
            weakly = self._torch.multiprocessing.reductions.StorageWeakRef
            first = weakly(parameters[0].untyped_storage())
            key = type(optimizer), first, len(parameters)
        except Exception:  # an optimizer's attributes may be anything
            return identities.number_of(optimizer)
        with faults.guard("the device may not be followed"):  # a further fold may use another
            self._note_device_of(parameters)
        if len(self._optimizers) >= _MOST_KNOWN_OPTIMIZERS:
            self._optimizers.clear()
        return identities.assign(optimizer, self._optimizers.setdefault(key, identities.fresh()))


def _unseen(describe: Describe) -> Describe:
    """A mode of the job's would be shown each question to a tensor."""

    def unseen(frame: FrameType, args: Args, kwargs: Kwargs) -> Description:
        with unobserved():
            return describe(frame, args, kwargs)

    return unseen


def _note_if_skipped(time: int, track: int, overflow: Any) -> None:
    if overflow.any():
        core.put(time, ops.SKIPPED, track, 0)


def _is_time_first(layer: Any) -> bool:
    return vars(layer).get("batch_first") is False
