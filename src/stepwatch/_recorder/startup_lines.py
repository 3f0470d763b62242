"""Notes which of a slow start-up's lines built the data, and which the model."""

from __future__ import annotations

from types import FrameType

from stepwatch._recorder import session, stacks
from stepwatch._recorder.hot import core
from stepwatch._runfile import format as fmt
from stepwatch._runfile.notes import StartupLines
from stepwatch._source import slices, trees

# Each library's base classes, by name, so that none of the libraries is imported here.
_KINDS = {
    "data": {"Dataset", "DataLoader", "DatasetV2", "DatasetDict", "PyDataset", "DataFrame"}
    | {"LightningDataModule", "TimedLoader", "Tensor", "ndarray", "list"},
    "model": {"Module", "Layer", "Block", "Optimizer", "BaseOptimizer", "TrainState"},
}


def note_lines(frame: FrameType | None) -> None:
    """Call it once training has begun, with any frame of that."""
    run = session.current
    if run is None or not run.first_time("the lines of start-up"):
        return
    if core.now() - run.flusher.writer.meta["start"] < fmt.SLOW_STARTUP_S * 1e9:
        return
    found: dict[str, list[tuple[str, int, int]]] = {kind: [] for kind in _KINDS}
    while frame is not None:
        if stacks.kind_of((frame.f_code, 0, frame.f_globals)) == stacks.USERS:
            variables = stacks.variables_of(frame)
            for name, value in getattr(variables.get("self"), "__dict__", {}).items():
                variables[f"self.{name}"] = value
            file, claimed = frame.f_code.co_filename, set[tuple[int, int]]()
            tree = trees.tree_of(file)
            for kind, classes in _KINDS.items():
                held = {n for n, one in variables.items() if _is_one_of(classes, type(one))}
                lines = slices.lines_behind(tree, frame.f_lineno, held) - claimed if tree else set()
                found[kind] += [(file, *one) for one in lines]
                claimed |= lines
        frame = frame.f_back
    session.note(StartupLines(found))


def _is_one_of(classes: set[str], kind: type) -> bool:
    return any(base.__name__ in classes for base in kind.__mro__)
