"""Times the outermost `step` and `reset` of a library's environments."""

from __future__ import annotations

from types import FrameType, FunctionType
from typing import Any

from stepwatch._adapters import spans
from stepwatch._adapters.patches import Patches
from stepwatch._passive import attribute
from stepwatch._recorder import identities
from stepwatch._recorder.hot import Memo, core
from stepwatch._recorder.hot_types import Description
from stepwatch._runfile import ops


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
            step = {"leave": ops.ENVIRONMENT_STEP, "describe": _VECTORS if is_vector else _SINGLES}
            for name, marks in (("step", step), ("reset", {})):
                if isinstance(vars(kind).get(name), FunctionType):
                    self._patches.time(kind, name, spans.ENVIRONMENT, None, **marks)
        for child in kind.__subclasses__():
            self.time(child, is_vector=is_vector)


def _describe_vector(frame: FrameType, args: tuple[Any, ...], kwargs: object) -> Description:
    identities.number_of(args[0])  # so that the memo forgets it when it goes
    width = int(attribute(args[0], "num_envs") or 1)
    return 0, width, (width, None, False)


_VECTORS = Memo(core, _describe_vector, 0, True)
_SINGLES = Memo(core, lambda *_: (0, 1, (1, None, False)), 0, False)
