"""What objects store: attributes, shapes and the lengths that the job has asked for itself.

Types are tested with `issubclass`, because `isinstance` asks an object for its `__class__`.
"""

from __future__ import annotations

import functools
import operator
import sys
import types
import weakref
from collections import namedtuple
from collections.abc import Callable, Mapping

from stepwatch._hints import Any

MISSING: Any = object()

# Their containers answer for their size from what they store, and call back no other code.
_ARRAY_PACKAGES = {"numpy", "pandas", "polars", "pyarrow", "scipy", "h5py", "cupy", "mxnet"}
_ARRAY_PACKAGES |= {"jax", "jaxlib", "tensorflow", "keras", "tensordict"}
_SIZES = {"__len__", "shape", "size", "ndim", "dtype", "num_rows"}
_TENSOR_FACTS = {"shape", "ndim", "dtype", "device", "requires_grad"}
_SLOTS = (types.MemberDescriptorType, type(namedtuple("Pair", "first").first))  # type: ignore[attr-defined]
_PLAIN = (int, float, bool, str, bytes, type(None))
_DEEPEST = 8

classes_of = type.__dict__["__mro__"].__get__
_members_of = type.__dict__["__dict__"].__get__
name_of = type.__dict__["__name__"].__get__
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
            found = members[name]
            is_a_probe = package_of(type(found)) == "stepwatch"  # it stands for what it wraps
            return getattr(found, "stepwatch_original", found) if is_a_probe else found, base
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


def fields_of(owner: object) -> dict[str, Any]:
    """Returns all that an object stores, in its `__dict__` and in its slots."""
    kind: type = type(owner)
    slots = ((name, _in_slot(slot, owner)) for name, slot in _slots_of(kind))
    return {**instance_dict(owner), **{name: one for name, one in slots if one is not MISSING}}


@functools.lru_cache(256)
def _slots_of(kind: type) -> list[tuple[str, Any]]:
    members = (item for base in classes_of(kind) for item in _members_of(base).items())
    return [(n, one) for n, one in members if type(one) is _SLOTS[0] and not n.startswith("__")]


def dict_of(subject: Any) -> dict[Any, Any] | None:
    """Returns a mapping's items, if it is a dict or keeps them in one, as `UserDict` does."""
    if type(subject) is dict:
        return subject
    if issubclass(type(subject), dict):
        return dict(dict.items(subject))
    held = fields_of(subject).values() if issubclass(type(subject), Mapping) else ()
    dicts = [one for one in held if issubclass(type(one), dict)]
    return dict_of(dicts[0]) if len(dicts) == 1 else None


def look_up(owner: Any, name: str) -> Any:
    """Returns `owner.name` if it is stored, `MISSING` if there is none, or else a `Computed`.

    Raises `Unreadable` for a descriptor that is no property.
    """
    kind = type(owner)
    if issubclass(kind, type) and is_plain(constant := member(owner, name)[0]):
        return constant
    found, _ = member(kind, name)
    if name in _TENSOR_FACTS and is_tensor(owner):
        return _tensor_reader(name)(owner)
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


@functools.cache
def _tensor_reader(name: str) -> Callable[[Any], Any]:
    torch = sys.modules["torch"]
    is_traced, unobserved = torch._C._get_tracing_state, torch._C.DisableTorchFunction
    get, is_observed = getattr(torch.Tensor, name).__get__, torch._C._has_torch_function_unary

    def read(tensor: Any) -> Any:
        if is_traced():  # a size would become a node of the traced graph
            raise Unreadable
        if type(tensor) is torch.Tensor and not is_observed(tensor):
            return get(tensor)
        with unobserved():  # a subclass or a mode would be shown the question
            return get(tensor)

    return read


def shape_of(subject: Any) -> tuple[Any, ...] | None:
    """Returns the shape that an array, a tensor or a data frame has, and None for anything else."""
    kind: type = type(subject)
    try:
        return _shape_reader(kind)(subject)
    except Exception:  # as for a nested tensor
        return None


@functools.lru_cache(256)
def _shape_reader(kind: type) -> Callable[[Any], tuple[Any, ...] | None]:
    torch = sys.modules.get("torch")
    if torch and type.__subclasscheck__(torch.Tensor, kind):
        return _tensor_reader("shape")
    if reader := shape_reader_in_c(kind):
        return reader
    if package_of(member(kind, "shape")[1]) in _ARRAY_PACKAGES:
        return lambda array: tuple(array.shape)
    return lambda other: (
        shape if type(shape := instance_dict(other).get("shape")) is tuple else None
    )


def shape_reader_in_c(kind: type) -> Callable[[Any], tuple[Any, ...]] | None:
    """Returns a way to an array's shape that runs no Python, if its class has one."""
    package = package_of(member(kind, "shape")[1])
    if package == "tensorflow" and member(kind, "_shape_tuple")[0] is not MISSING:
        return operator.methodcaller("_shape_tuple")
    if package in ("jax", "jaxlib") and name_of(kind) == "ArrayImpl":
        return operator.attrgetter("aval.shape")
    return operator.attrgetter("shape") if package == "numpy" else None


def fingerprint(value: Any, depth: int = 0) -> object:
    """Returns plain data that is equal for two values which store the same.

    Functions, classes and objects that show nothing of their contents count by their identity.
    """
    kind = type(value)
    if is_plain(value):
        return value
    if kind is types.MethodType:
        return id(value.__func__), id(value.__self__)
    if depth < _DEEPEST and not issubclass(kind, (types.FunctionType, types.ModuleType, type)):
        for base in (tuple, list):
            if issubclass(kind, base):
                return tuple(fingerprint(one, depth + 1) for one in base.__iter__(value))
        if issubclass(kind, dict):
            return fingerprint(list(dict.items(value)), depth)
        if fields := fields_of(value):
            return name_of(kind), fingerprint(list(fields.values()), depth)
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
