"""Times the outermost `step` and `reset` of a library's environments."""

from __future__ import annotations

from types import FunctionType
from typing import Any

from stepwatch._adapters import loading, spans
from stepwatch._adapters.patches import Patches
from stepwatch._adapters.stand_ins import Advised, within
from stepwatch._passive import attribute
from stepwatch._recorder.hot import ON, core
from stepwatch._recorder.hot_types import Advice
from stepwatch._runfile import ops

_widths: dict[int, int] = {}  # by the `id` of a vector of environments


class EnvironmentClasses:
    """Patches each of one package's classes once, and no class from anywhere else."""

    def __init__(self, patches: Patches, package: str) -> None:
        self._patches, self._package = patches, package
        self._done: set[type] = set()

    def time(self, kind: type[Any], *, is_vector: bool) -> None:
        """Times a class and all that derive from it."""
        if kind.__module__.partition(".")[0] != self._package:
            return
        if kind not in self._done:
            self._done.add(kind)
            for name, op in (("step", ops.ENVIRONMENT_STEP), ("reset", ops.MOVE)):
                if isinstance(vars(kind).get(name), FunctionType):
                    self._patches.advise(kind, name, _timing(op, is_vector), None)
        for child in kind.__subclasses__():
            self.time(child, is_vector=is_vector)


def _width_of(vector: Any) -> int:
    if id(vector) not in _widths:
        loading.keep_beside(vector, _widths, int(attribute(vector, "num_envs") or 1))
    return _widths[id(vector)]


def _timing(op: int, is_vector: bool) -> Advice:
    def advice(environment: Any, /, *_: Any, **__: Any) -> Advised | None:
        # A worker that only steps environments has made no mark, and its recorder stays asleep.
        if core.state != ON or not spans.ENVIRONMENT.ready():
            return None
        width = _width_of(environment) if is_vector else 1
        return within(spans.ENVIRONMENT, leave=(op, 0, width))

    return advice
