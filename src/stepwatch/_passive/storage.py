"""What objects store: attributes, shapes and the lengths that the job has asked for itself.

Types are tested with `issubclass`, because `isinstance` asks an object for its `__class__`.
"""

from __future__ import annotations

import sys
import types
import weakref
from collections import namedtuple

from stepwatch._hints import Any

MISSING: Any = object()

# Their containers answer for their size from what they store, and call back no other code.
_ARRAY_PACKAGES = {"numpy", "pandas", "polars", "pyarrow", "scipy", "h5py", "cupy", "mxnet"}
_ARRAY_PACKAGES |= {"jax", "jaxlib", "tensorflow"}
_SIZES = {"__len__", "shape", "size", "ndim", "dtype", "num_rows"}
_TENSOR_FACTS = {"shape", "ndim", "dtype", "device", "requires_grad"}
_SLOTS = (types.MemberDescriptorType, type(namedtuple("Pair", "first").first))  # type: ignore[attr-defined]
_PLAIN = (int, float, bool, str, bytes, type(None))
_DEEPEST = 8

classes_of = type.__dict__["__mro__"].__get__
_members_of = type.__dict__["__dict__"].__get__
_module_of = type.__dict__["__module__"].__get__


class Unreadable(Exception):
    """The value can't be had without running the job's code."""


class Computed:
    """A value that a Python function would compute from some arguments."""

    def __init__(self, function: Any, *arguments: Any) -> None:
        self.function, self.arguments = function, arguments


def package_of(kind: type) -> str:
    """Returns the top-level package that defines a class."""
    module = _module_of(kind)
    return module.partition(".")[0] if type(module) is str else ""


def member(kind: type, name: str) -> tuple[Any, type]:
    """Returns what a class or a base holds under a name, or `MISSING`, and which class it is."""
    for base in classes_of(kind):
        if name in (members := _members_of(base)):
            return members[name], base
    return MISSING, object


def is_plain(value: object) -> bool:
    """Whether it is a number, a string or None, on which operators run only Python's own code."""
    return any(type(value) is kind for kind in _PLAIN)


def is_tensor(subject: object) -> bool:
    tensor = getattr(sys.modules.get("torch"), "Tensor", None)
    return tensor is not None and type.__subclasscheck__(tensor, type(subject))


def is_of_an_array(owner: object, name: str) -> bool:
    """Whether an attribute is a size that a library of arrays defines, which is safe to ask."""
    package = package_of(member(type(owner), name)[1]) if name in _SIZES else ""
    # A pipeline of TensorFlow's or a loader of MXNet's has no shape, and computes its length.
    is_an_array = package == "pyarrow" or member(type(owner), "shape")[0] is not MISSING
    return package in _ARRAY_PACKAGES and is_an_array


def instance_dict(owner: object) -> dict[str, Any]:
    """Returns an object's `__dict__`, which is empty if it has none."""
    getter, _ = member(type(owner), "__dict__")
    is_pythons = type(getter) in (types.GetSetDescriptorType, types.MemberDescriptorType)
    found = getter.__get__(owner) if is_pythons else None
    return found if issubclass(type(found), dict) else {}  # type: ignore[return-value]


def look_up(owner: Any, name: str) -> Any:
    """Returns `owner.name` if it is stored, `MISSING` if there is none, or else a `Computed`.

    Raises `Unreadable` for a descriptor that is no property.
    """
    kind = type(owner)
    if issubclass(kind, type) and is_plain(constant := member(owner, name)[0]):
        return constant
    found, _ = member(kind, name)
    if name in _TENSOR_FACTS and is_tensor(owner):
        return _of_tensor(owner, name)
    if is_of_an_array(owner, name):
        return found.__get__(owner, kind) if hasattr(type(found), "__get__") else found
    if type(found) is property:
        return Computed(found.fget, owner)
    if type(found) in _SLOTS or (name == "__dict__" and found is not MISSING):
        return instance_dict(owner) if name == "__dict__" else _in_slot(found, owner)
    if (own := dict.get(instance_dict(owner), name, MISSING)) is not MISSING:
        return own
    if found is MISSING:
        fallback, _ = member(kind, "__getattr__")
        return MISSING if fallback is MISSING else Computed(fallback, owner, name)
    if type(found) is types.FunctionType:
        return types.MethodType(found, owner)
    if member(type(found), "__get__")[0] is not MISSING:
        raise Unreadable
    return found


def _in_slot(slot: Any, owner: object) -> Any:
    try:
        return slot.__get__(owner)
    except AttributeError:
        return MISSING


def _of_tensor(tensor: Any, name: str) -> Any:
    torch = sys.modules["torch"]
    if torch._C._get_tracing_state():  # a size would become a node of the traced graph
        raise Unreadable
    with torch._C.DisableTorchFunction():  # a subclass or a mode would be shown the question
        return getattr(torch.Tensor, name).__get__(tensor)


def shape_of(subject: Any) -> tuple[Any, ...] | None:
    """Returns the shape that an array, a tensor or a data frame has, and None for anything else."""
    try:
        if is_tensor(subject):
            shape = _of_tensor(subject, "shape")
        elif package_of(type(subject)) == "tensorflow" and hasattr(subject, "_shape_tuple"):
            shape = subject._shape_tuple()  # its `shape` is made and read in Python
        else:
            shape = look_up(subject, "shape")
    except Exception:  # as for a nested tensor
        return None
    if issubclass(type(shape), tuple) or package_of(type(shape)) == "tensorflow":
        return tuple(shape)
    return None


def fingerprint(value: Any, depth: int = 0) -> object:
    """Returns plain data that is equal for two values which store the same.

    Functions, classes and objects that show nothing of their contents count by their identity.
    """
    kind = type(value)
    if is_plain(value):
        return value
    if kind is types.MethodType:
        return id(value.__func__), fingerprint(value.__self__, depth + 1)
    if depth < _DEEPEST and kind not in (types.FunctionType, types.ModuleType):
        for base in (tuple, list):
            if issubclass(kind, base):
                return tuple(fingerprint(one, depth + 1) for one in base.__iter__(value))
        if issubclass(kind, dict):
            return fingerprint(list(dict.items(value)), depth)
        if fields := instance_dict(value):
            return id(kind), fingerprint(fields, depth + 1)
    return id(value)


_noted_lengths: dict[int, int] = {}


def note_length(subject: object, length: int) -> None:
    """Keeps a length that the job has found out itself, for as long as the object lives."""
    if id(subject) not in _noted_lengths:
        try:
            weakref.finalize(subject, _noted_lengths.pop, id(subject), None).atexit = False
        except TypeError:
            return
    _noted_lengths[id(subject)] = length


def noted_length(subject: object) -> int | None:
    return _noted_lengths.get(id(subject))
