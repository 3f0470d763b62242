"""One inspected round: from the end of a backward pass to the end of the next from that line."""

from __future__ import annotations

import bisect
import functools
import math
import traceback
from typing import Any

import torch

from stepwatch._adapters.stand_ins import Advised, caller
from stepwatch._adapters.torch import torch_settings
from stepwatch._adapters.torch.inspection.graph import Graph, recomputes
from stepwatch._adapters.torch.inspection.layer_names import LayerNames
from stepwatch._adapters.torch.inspection.operators import Count, Operators, next_node_number
from stepwatch._adapters.torch.inspection.stopwatch import Account, CaptureError, Stopwatch
from stepwatch._adapters.torch.tracing import is_traced, is_transformed, unobserved
from stepwatch._devices.torch_device import TorchDevice
from stepwatch._passive import shape_of
from stepwatch._recorder import faults
from stepwatch._recorder.hot import core
from stepwatch._runfile.notes import InspectedRound, OperatorCount
from stepwatch._runfile.phases import BACKWARD, FORWARD

_MOST_EDGES = 200_000
_MOST_WITHOUT_GRADIENTS = 32  # model calls: more are an evaluation or a rollout


class _NodeLayers:
    """Which layer made each autograd node of one thread, by the nodes' numbers."""

    def __init__(self, layer: int = 0) -> None:
        self.first = next_node_number()
        self._numbers, self._layers = [-1], [layer]

    def enter(self, layer: int) -> None:
        self._numbers.append(next_node_number())
        self._layers.append(layer)

    def layer_of(self, node_number: int) -> int:
        return self._layers[bisect.bisect_right(self._numbers, node_number) - 1]


class Round:
    """One that `counts` watches every operator, and so its times are not used for layers."""

    def __init__(self, layers: LayerNames, device: TorchDevice | None, *, counts: bool) -> None:
        self.is_invalid, self.counts = False, counts
        self._layers, self._device = layers, device
        self._operators = Operators() if counts else None
        self._open: list[int] = []  # the layers whose calls are under way
        self._made = _NodeLayers()
        self._remade = _NodeLayers()  # by the latest recomputation
        self._in_backward = 0  # the layer whose nodes are running
        self._begin()

    def _begin(self) -> None:
        self.stopwatch, self._first_node = Stopwatch(self._device), next_node_number()
        self.sites: set[str] = set()
        self.passes = self.earlier_nodes = self._nodes = self._without_gradients = 0
        self._began, self._stack_ns = core.now(), 0
        self._unused: set[int] = set()
        self._tables: dict[int, list[int]] = {}  # by layer: its weight's `id`, shape and lookups

    def begin_again(self) -> None:
        """For a step whose graph is begun before an earlier backward pass, as a GAN's is."""
        self.stopwatch.close()
        if self._operators is not None:
            self._operators.count = Count()
        self._begin()

    def stand_aside(self) -> None:
        """Gives the round up, because a tracer is at work."""
        self.is_invalid = True
        if self._operators is not None:
            self._operators.stand_aside()

    def forward(self, module: Any, args: tuple[Any, ...], reached_at: int) -> Advised:
        layer, is_outermost = self._layers.find(module), not self._open
        if is_traced() or (is_outermost and is_transformed()):
            self.stand_aside()
            return
        if is_outermost:
            layer = layer or self._layers.add_model_of(module, caller())
            self._without_gradients += not torch.is_grad_enabled()
            self.is_invalid |= self._without_gradients > _MOST_WITHOUT_GRADIENTS
        if self.is_invalid:
            return
        self._open.append(layer or (0 if is_outermost else self._open[-1]))
        try:
            self._look_at(module, args)
            self._enter_layer(reached_at)
            if self._operators is None:
                yield
            else:
                yield from self._operators.around(module, args, is_outermost)
        finally:
            reached_at = core.now()
            self._open.pop()
            self._enter_layer(reached_at)

    def _look_at(self, module: Any, args: tuple[Any, ...]) -> None:
        is_a_table = isinstance(module, (torch.nn.Embedding, torch.nn.EmbeddingBag))
        # Not by its attribute, which may compute the weight.
        weight = vars(module)["_parameters"].get("weight") if is_a_table and args else None
        with unobserved():
            if weight is not None and weight.requires_grad and not module.sparse:
                table = self._tables.setdefault(self._open[-1], [id(weight), *weight.shape, 0])
                table[-1] += math.prod(shape_of(args[0]) or ())
        if len(self._open) == 1 and not self._stack_ns and torch.is_anomaly_enabled():
            began = core.now()
            traceback.format_stack()  # as torch then does for each node
            self._stack_ns = core.now() - began

    def _enter_layer(self, reached_at: int) -> None:
        layer = self._open[-1] if self._open else 0
        self._made.enter(layer)
        self._switch((FORWARD, layer) if self._open else None, reached_at)

    def _switch(self, account: Account, reached_at: int) -> None:
        self.is_invalid |= self.stopwatch.edges > _MOST_EDGES
        try:
            if not self.is_invalid:
                self.stopwatch.switch(account, reached_at)
        except CaptureError:
            self.is_invalid = True

    def backward(self, outputs: Any, creates_graph: bool, where: str) -> Advised:
        reached_at = core.now()
        with unobserved():
            walked = Graph(outputs)
            unused = torch_settings.in_no_optimizer(walked.leaves)
        self.passes += 1
        self.sites.add(where)
        earlier = bisect.bisect_left(walked.numbers, self._made.first)
        self.earlier_nodes += earlier
        self._nodes += len(walked.numbers) - earlier
        self._unused.update(map(self._made.layer_of, unused))
        if self._operators is not None:
            self._operators.add_backward(walked, self._first_node)
            if creates_graph:
                self._operators.count.unknown = "it takes gradients of gradients"
        hooks = self._hook(walked, self._made)
        del walked, outputs
        self._switch((BACKWARD, 0), reached_at)
        try:
            yield
        finally:
            self._switch(None, core.now())
            for hook in hooks:
                hook.remove()

    def recompute(self, module: Any = None) -> Advised:
        """Advises a module's call within backward. Its time goes to no layer's own backward."""
        layer, before = self._layers.find(module), self.stopwatch.account
        if self._operators is not None or before is None:
            return
        self._open.append(layer or (self._open[-1] if self._open else self._in_backward))
        self._remade.enter(self._open[-1])
        self._switch((BACKWARD, -self._open[-1]), core.now())
        try:
            yield
        finally:
            self._open.pop()
            self._remade.enter(self._open[-1] if self._open else self._in_backward)
            self._switch(before, core.now())

    def inner_backward(self, outputs: Any) -> Advised:
        """Advises a pass within backward, by which reentrant checkpointing goes over its part."""
        reached_at, layer = core.now(), self._in_backward
        with unobserved():
            hooks = self._hook(Graph(outputs), self._remade)
        self._switch((BACKWARD, layer), reached_at)
        try:
            yield
        finally:
            self._reach(layer)
            for hook in hooks:
                hook.remove()

    def _hook(self, walked: Graph, made: _NodeLayers) -> list[Any]:
        """Has the first node of each layer tell when it runs. A round that counts only checks."""
        if self._operators is not None:
            self._operators.check_nodes(walked)
            return []
        hooks, before = list[Any](), None
        for number in reversed(walked.numbers):
            node, layer = walked.nodes[number], made.layer_of(number)
            if (state := (layer, recomputes(node))) != before or recomputes(node):
                reach = functools.partial(self._reach, *state, made is self._made and not hooks)
                hooks.append(node.register_prehook(reach))
                before = state
        return hooks

    def _reach(
        self, layer: int | None, recomputes: bool = False, is_first: bool = False, _: object = None
    ) -> None:
        """A hook of autograd's, on its thread."""
        try:
            account = None if layer is None else (BACKWARD, -layer if recomputes else layer)
            self._switch(account, core.now())
            self._in_backward, self._remade = layer or 0, _NodeLayers(layer or 0)
            if is_first:  # what follows the last node, such as DDP's wait, is not the model's
                queue = torch.autograd.Variable._execution_engine.queue_callback
                queue(functools.partial(self._reach, None))
        except Exception as error:
            self.is_invalid = True
            faults.forgive(error)

    def facts(self) -> InspectedRound:
        """Returns the round's note, but for its times."""
        facts = InspectedRound(
            start=self._began,
            end=core.now(),
            passes=self.passes,
            sites=sorted(self.sites),
            nodes=self._nodes,
            earlier_nodes=self.earlier_nodes,
            stack_ns=self._stack_ns,
            overhead_ns={} if self._device else self.stopwatch.overhead_ns,
            unused_layers=sorted(self._unused - {0}),
        )
        if self._operators is None:
            return facts
        tied = self._operators.weights
        facts.count = OperatorCount.read(vars(self._operators.count))
        facts.dense_tables = {
            str(n): size
            for n, (weight, *size) in self._tables.items()
            if n and len(size) == 3 and weight not in tied
        }
        return facts
