"""Numbers each module as a layer: a path in a model that has the name of the script's variable."""

from __future__ import annotations

import itertools
import math
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from stepwatch._passive import fields_of, shape_of
from stepwatch._recorder import identities, session, stacks
from stepwatch._runfile.notes import Layers

_MOST_LAYERS = 20_000


class LayerNames:
    """A model that is built again under the same name, as for another fold, has the same layers."""

    def __init__(self) -> None:
        self._module = sys.modules["torch"].nn.Module
        self._numbers: dict[tuple[str, str, str, int], int] = {}
        self._of_identity: dict[int, int] = {}

    def find(self, module: Any) -> int | None:
        return self._of_identity.get(identities.find(module) or 0)

    def add_model_of(self, module: Any, frame: FrameType) -> int | None:
        """Returns a new module's layer. One with no parameters, such as a loss, is no model."""
        if not any(own_parameters(layer) for _, layer in named_layers(module)):
            return None
        name, model = type(module).__name__, module
        for variable, holder in self._variables(frame):
            is_named = variable != "self" and (holder is not model or name == type(model).__name__)
            if (is_named or holder is not model) and _holds(holder, model):
                name, model = variable if is_named else type(holder).__name__, holder
        self._add(name, model)
        return self.find(module)

    def _variables(self, frame: FrameType | None) -> Iterator[tuple[str, Any]]:
        """Yields the modules that the user's frames have names for, innermost first."""
        while frame is not None:
            if stacks.kind_of((frame.f_code, 0, frame.f_globals)) == stacks.USERS:
                own = stacks.variables_of(frame)
                held = fields_of(own.get("self"))
                for name, value in (*own.items(), *held.items(), *frame.f_globals.items()):
                    if issubclass(type(value), self._module):
                        yield name, value
            frame = frame.f_back

    def _add(self, name: str, model: Any) -> None:
        if len(self._of_identity) > _MOST_LAYERS:
            self._of_identity.clear()
        new = Layers()
        for path, layer in itertools.islice(named_layers(model), _MOST_LAYERS):
            size = sum(math.prod(shape_of(one) or (1,)) for one in own_parameters(layer))
            key = name, path, type(layer).__name__, size
            if key not in self._numbers and len(self._numbers) < _MOST_LAYERS:
                new[str(self._numbers.setdefault(key, len(self._numbers) + 1))] = key
            if key in self._numbers:
                self._of_identity.setdefault(identities.number_of(layer), self._numbers[key])
        session.note(new)


def named_layers(model: Any) -> Iterator[tuple[str, Any]]:
    """Yields what `named_modules` does, without calling a subclass's methods or its `__hash__`."""
    seen, waiting = set[int](), [("", model)]
    while waiting:
        path, layer = waiting.pop()
        if layer is not None and id(layer) not in seen:
            seen.add(id(layer))
            yield path, layer
            parts = (vars(layer).get("_modules") or {}).items()
            waiting += reversed([(f"{path}.{name}" if path else name, one) for name, one in parts])


def unwrapped(module: Any) -> Any:
    """Returns the model inside modules that hold nothing else, as a solver makes anew."""
    while len(parts := vars(module).get("_modules") or {}) == 1 and not own_parameters(module):
        if (inner := next(iter(parts.values()))) is None or inner is module:
            break
        module = inner
    return module


def _holds(holder: Any, module: Any) -> bool:
    return any(one is module for _, one in named_layers(holder))


def own_parameters(layer: Any) -> list[Any]:
    """By the attribute, which no subclass's code can change. A scripted module's is no dict."""
    return [one for _, one in (vars(layer).get("_parameters") or {}).items() if one is not None]
