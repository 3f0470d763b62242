"""Streams a trace in Chrome's format, as torch.profiler writes it, into columns."""

from __future__ import annotations

import codecs
import enum
import gzip
import re
import zlib
from array import array
from dataclasses import dataclass, field
from typing import IO, Any

import ijson
import numpy as np

from stepwatch._analysis.trace import work
from stepwatch._runfile.columns import Floats, Ints, Table
from stepwatch._runfile.trial_facts import MARKER, STEP_MARKER

MOST_EVENTS = 20_000_000  # some 8 GB of text
_HEAD_BYTES = 1 << 16


class TraceError(Exception):
    """A trace can't be read. The message is one line that names the cause."""


class Kind(enum.IntEnum):
    OPERATOR = enum.auto()  # or any other range on the host
    PYTHON = enum.auto()  # a function, under `with_stack`
    MARKER = enum.auto()
    LAUNCH = enum.auto()  # a call of the device's runtime
    KERNEL = enum.auto()  # or a copy
    STEP = enum.auto()
    ALLOCATION = enum.auto()


_KINDS = {
    **dict.fromkeys(("cpu_op", "operator", "user_annotation"), Kind.OPERATOR),
    **dict.fromkeys(("cuda_runtime", "cuda_driver", "runtime", "xpu_runtime"), Kind.LAUNCH),
    **dict.fromkeys(("kernel", "gpu_memcpy", "gpu_memset", "memcpy", "memset"), Kind.KERNEL),
    "python_function": Kind.PYTHON,
}


@dataclass(frozen=True)
class TraceEvents(Table):
    """In order of their start, in seconds. An allocation's `length` is its bytes."""

    start: Floats
    length: Floats
    kind: Ints
    name: Ints
    thread: Ints  # of an allocation: 1 if it is on a device
    link: Ints  # an operator's node in autograd, a kernel's launch, a marker's place, an address
    detail: Ints  # an index of `Trace.details`


@dataclass
class Trace:
    events: TraceEvents
    names: list[str]
    details: list[Any] = field(default_factory=list)  # `work.Work`, or a kernel's own origin
    device: str | None = None
    rank: int | None = None

    def of(self, kind: Kind) -> TraceEvents:
        return self.events[self.events.kind == kind]


def read(path: str) -> Trace:
    """Raises `TraceError` for a file that is cut short, or is no such trace."""
    try:
        with gzip.open(path) if path.lower().endswith(".gz") else open(path, "rb") as file:
            return _read(file, path)
    except (ijson.JSONError, EOFError, zlib.error, UnicodeError):
        raise TraceError(f"{path} is cut short, or is not JSON") from None
    except OSError as error:
        raise TraceError(f"can't read {path}: {error.strerror or error}") from None
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError):
        raise TraceError(f"{path} is not a trace of torch.profiler") from None


def _read(file: IO[bytes] | gzip.GzipFile, path: str) -> Trace:
    first_bytes = file.read(_HEAD_BYTES)
    head = first_bytes.decode("utf-8-sig", "replace")
    file.seek(len(first_bytes) - len(first_bytes.removeprefix(codecs.BOM_UTF8)))
    columns = [array(code) for code in "ddbiiqi"]
    adders: list[Any] = [column.append for column in columns]
    names, threads, details = dict[str, int](), dict[object, int](), _Details()
    first = None
    prefix = "item" if head.lstrip().startswith("[") else "traceEvents.item"
    for event in ijson.items(file, prefix, use_float=True):
        name, args, shape = event.get("name", ""), event.get("args") or {}, event.get("ph")
        kind = _KINDS.get(event.get("cat", "").lower()) if shape == "X" else None
        if kind is None and name != "[memory]":
            continue
        length, link, detail = float(event.get("dur", 0)) / 1e6, -1, 0
        thread = threads.setdefault((event.get("pid"), event.get("tid")), len(threads))
        if kind is None:
            kind, length, link = Kind.ALLOCATION, args["Bytes"], args.get("Addr", 0)
            thread = int(args.get("Device Type", 0) != 0)
        elif kind is Kind.OPERATOR and (name == STEP_MARKER or name.startswith("ProfilerStep#")):
            kind, name, length = Kind.STEP, "", length * (name != STEP_MARKER)
        elif kind is Kind.OPERATOR and name.startswith(MARKER):
            kind, link, name = Kind.MARKER, int(name[len(MARKER) :]), ""
        elif kind is Kind.OPERATOR:
            link, detail = args.get("Sequence number", -1), details.of_operator(name, args)
        elif kind is not Kind.PYTHON:
            link, detail = args.get("correlation", -1), details.of_kernel(args)
        first = float(event["ts"]) if first is None else first
        start, number = (float(event["ts"]) - first) / 1e6, names.setdefault(name, len(names))
        for add, value in zip(
            adders, (start, length, kind, number, thread, link, detail), strict=True
        ):
            add(value)
        if len(columns[0]) > MOST_EVENTS:
            raise TraceError(f"{path} has over {MOST_EVENTS:,} events: profile fewer steps")
    events = TraceEvents(*(np.frombuffer(one, one.typecode) for one in columns))
    if not np.isin(events.kind, (Kind.OPERATOR, Kind.KERNEL, Kind.STEP)).any():
        raise TraceError(f"{path} is not a trace of torch.profiler: it has no operator or kernel")
    device = re.search(r'"deviceProperties"[^\]]*?"name": *"([^"]*)"', head)
    rank = re.search(r'"distributedInfo"[^}]*?"rank": *(\d+)', head)
    return Trace(
        events[np.lexsort((-events.length, events.start))],
        list(names),
        details.found,
        device[1] if device else None,
        int(rank[1]) if rank else None,
    )


class _Details:
    def __init__(self) -> None:
        self.found: list[Any] = [None]
        self._numbers: dict[object, int] = {}

    def of_operator(self, name: str, args: dict[str, Any]) -> int:
        if not (shapes := args.get("Input Dims") or args.get("Input dims")):
            return 0
        types, values = args.get("Input type", ()), args.get("Concrete Inputs", ())
        key = name, str(shapes), str(types[:1]), "conv" in name and str(values)
        if key not in self._numbers:
            self._numbers[key] = len(self.found)
            self.found.append(work.of_call(name, shapes, types, values))
        return self._numbers[key]

    def of_kernel(self, args: dict[str, Any]) -> int:
        if "place" not in args:
            return 0
        key = args["place"], args["operator"], args["phase"]
        if key not in self._numbers:
            self._numbers[key] = len(self.found)
            self.found.append(key)
        return self._numbers[key]
