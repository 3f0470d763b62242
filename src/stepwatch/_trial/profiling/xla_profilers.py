"""JAX's and TensorFlow's own profilers. Their operations are written as a trace's kernels."""

from __future__ import annotations

import contextlib
import gc
import glob
import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

from stepwatch._recorder import stacks
from stepwatch._recorder.hot_types import stack_from
from stepwatch._runfile import phases
from stepwatch._runfile.trial_facts import MARKER, NOWHERE, Place, TrialFacts
from stepwatch._trial.profiling import hlo
from stepwatch._trial.profiling.line_tracer import LineTracer
from stepwatch._trial.profiling.schedule import Stages

_Event = tuple[str, str, float, float, dict[str, Any]]  # thread, name, start, length (ns), details
_Frames = Sequence[tuple[str, int, str]]  # innermost first
_CONTAINERS = re.compile(r"(while|call|conditional|cond)\b")  # their parts have events too
_FRAMEWORK_FILE = re.compile(r"[/\\](jax|tensorflow|keras[/\\]src[/\\](backend|ops|utils))[/\\]")


class _XPlaneProfiler:
    def __init__(self, facts: TrialFacts) -> None:
        self._facts, self._folder = facts, tempfile.mkdtemp()
        self._numbers: dict[Place, int] = {}
        # Such a line only leads to the step, as `model.fit()` does.
        self._around = {(one[0].co_filename, one[1]) for one in stack_from(sys._getframe())}

    def look_closer(self, tracer: LineTracer, folder: str) -> Stages:
        yield from ()

    def _write(self, path: str, events: Iterator[dict[str, Any]]) -> None:
        with open(path, "w", encoding="ascii") as file:
            json.dump({"traceEvents": list(events)}, file)
        shutil.rmtree(self._folder, ignore_errors=True)

    def _recorded(self) -> str:
        return glob.glob(os.path.join(self._folder, "**", "*.xplane.pb"), recursive=True)[0]

    def _place(self, frames: _Frames, layer: str) -> int:
        inner = [one for one in frames if one[:2] not in self._around]
        own = [one for one in inner if stacks.kind_of_file(one[0]) == stacks.USERS]
        known = [one for one in inner if stacks.kind_of_file(one[0]) == stacks.LIBRARY]
        found = own or [one for one in known if not _FRAMEWORK_FILE.search(one[0])] or frames
        place = Place(NOWHERE, *found[0], bool(own), layer) if found else Place(layer=layer)
        if place not in self._numbers:
            self._numbers[place] = len(self._facts.places)
            self._facts.places.append(place)
        return self._numbers[place]


def _chrome(event: _Event, category: str, name: str | None = None, **args: Any) -> dict[str, Any]:
    thread, own_name, start, length, _ = event
    timing = {"ph": "X", "pid": 0, "tid": thread, "ts": start / 1e3, "dur": length / 1e3}
    return timing | {"cat": category, "name": name or own_name, "args": args}


class JaxProfiler(_XPlaneProfiler):
    def start(self) -> None:
        profiler, options = sys.modules["jax"].profiler, {}
        if hasattr(profiler, "ProfileOptions"):
            options["profiler_options"] = profiler.ProfileOptions()
            options["profiler_options"].python_tracer_level = 0
        profiler.start_trace(self._folder, **options)

    def mark(self, name: str) -> None:
        if name.endswith("step"):  # or the host would be many steps ahead of the operations
            self.wait()
        with sys.modules["jax"].profiler.TraceAnnotation(name):
            pass

    def wait(self) -> None:
        for array in sys.modules["jax"].live_arrays():
            with contextlib.suppress(RuntimeError):  # it has been donated
                array.block_until_ready()

    def stop(self, path: str) -> None:
        sys.modules["jax"].profiler.stop_trace()
        self._write(path, self._events())

    def _events(self) -> Iterator[dict[str, Any]]:
        origins: dict[tuple[Any, Any], hlo.Origin] = {}
        for module in (one for program in _programs() for one in program.hlo_modules()):
            origins.update({(module.name, n): o for n, o in hlo.origins(module.to_string())})
        recorded = sys.modules["jax"].profiler.ProfileData.from_file(self._recorded())
        for line in (line for plane in recorded.planes for line in plane.lines):
            for one in line.events:
                event = line.name, one.name, one.start_ns, one.duration_ns, dict(one.stats)
                key = event[4].get("hlo_module"), event[4].get("hlo_op")
                if one.name.startswith(MARKER):
                    yield _chrome(event, "cpu_op")
                elif one.name.startswith("PjitFunction("):
                    yield _chrome(event, "cpu_op", f"jit::{one.name[13:-1]}")
                elif key[1] and not _CONTAINERS.match(key[1]):
                    origin = origins.get(key, hlo.Origin())
                    yield _chrome(
                        event,
                        "kernel",
                        operator=origin.operator or key[1].partition(".")[0],
                        place=self._place(origin.frames, ""),
                        phase=phases.BACKWARD if origin.is_backward else phases.FORWARD,
                    )

    def finish(self) -> None:
        device = sys.modules["jax"].devices()[0]
        self._facts.device = None if device.platform == "cpu" else device.device_kind
        self._facts.limit_bytes = (device.memory_stats() or {}).get("bytes_limit")
        for stats in (program.get_compiled_memory_stats() for program in _programs()):
            sizes = {
                "arguments": stats.argument_size_in_bytes,
                "outputs": stats.output_size_in_bytes - stats.alias_size_in_bytes,
                "temporaries": stats.temp_size_in_bytes,
            }
            if sum(sizes.values()) > sum(self._facts.compiled_bytes.values()):
                self._facts.compiled_bytes = sizes


def _programs() -> Any:
    return sys.modules["jax"].devices()[0].client.live_executables()


class TensorFlowProfiler(_XPlaneProfiler):
    def start(self) -> None:
        profiler = sys.modules["tensorflow"].profiler.experimental
        profiler.start(self._folder, profiler.ProfilerOptions(python_tracer_level=0))

    def mark(self, name: str) -> None:
        with sys.modules["tensorflow"].profiler.experimental.Trace(name):
            pass

    def wait(self) -> None:
        sys.modules["tensorflow"].test.experimental.sync_devices()

    def stop(self, path: str) -> None:
        sys.modules["tensorflow"].profiler.experimental.stop()
        self._write(path, self._events())

    def finish(self) -> None:
        """TensorFlow tells nothing more."""

    def _events(self) -> Iterator[dict[str, Any]]:
        from tensorflow.tsl.profiler.protobuf import xplane_pb2

        graph = sys.modules["tensorflow"].Graph
        graphs = [one for one in gc.get_objects() if issubclass(type(one), graph)]
        operations = {one.name: one for each in graphs for one in each.get_operations()}
        places: dict[str, int] = {}
        with open(self._recorded(), "rb") as file:
            space = xplane_pb2.XSpace.FromString(file.read())
        for plane, line in ((each, line) for each in space.planes for line in each.lines):
            for one in line.events:
                name = plane.event_metadata[one.metadata_id].name
                start = line.timestamp_ns + one.offset_ps / 1e3
                event: _Event = line.name, name, start, one.duration_ps / 1e3, {}
                if name.startswith(MARKER):
                    yield _chrome(event, "cpu_op")
                elif found := re.fullmatch(r"([^:]+):_?(\w+)", name):
                    if found[1] not in places:
                        places[found[1]] = self._place_of(found[1], operations)
                    is_backward = "gradient_tape/" in found[1]
                    phase = phases.BACKWARD if is_backward else phases.FORWARD
                    details = {"operator": found[2], "place": places[found[1]], "phase": phase}
                    yield _chrome(event, "kernel", found[1], **details)

    def _place_of(self, name: str, operations: dict[str, Any]) -> int:
        """A gradient's operation is named after the forward one, or else after its scope."""
        forward = name.rpartition("gradient_tape/")[2]
        scope = forward.rpartition("/")[0]
        beside = (one for key, one in operations.items() if scope and key.startswith(scope))
        made = operations.get(forward) or operations.get(scope) or next(beside, None)
        frames = [(one.filename, one.lineno, one.name) for one in made.traceback] if made else []
        return self._place(frames[::-1], made.name.rpartition("/")[0] if made else "")
