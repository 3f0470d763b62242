"""What the job's objects store. No property, special method or other code of theirs is run.

That rules out `isinstance` too, which asks an object for its `__class__`.
"""

from __future__ import annotations

import types
from typing import Any

from stepwatch._passive import length_of, shape_of, storage
from stepwatch._passive.storage import MISSING, Unreadable


def is_a(subject: object, *kinds: type) -> bool:
    """Whether the subject is of exactly one of these types."""
    return any(type(subject) is kind for kind in kinds)


def name_of(subject: Any) -> tuple[str, str]:
    """Returns the top-level package and the name of a class or function; empty for all else."""
    if issubclass(type(subject), type):
        module, name = storage.package_of(subject), storage.name_of(subject)
    elif is_a(subject, types.FunctionType, types.BuiltinFunctionType):
        module, name = subject.__module__, subject.__name__
    else:
        return "", ""
    return (module.partition(".")[0] if type(module) is str else ""), name


def inherits(kind: Any, package: str, name: str) -> bool:
    """Whether `kind` is a class that derives from one of a package that may not be installed."""
    return issubclass(type(kind), type) and (package, name) in map(
        name_of, storage.classes_of(kind)
    )


def stored(owner: Any, name: str) -> Any:
    """Returns what an instance, its class or its slot holds under a name."""
    value = storage.look_up(owner, name)
    if value is MISSING or type(value) is storage.Computed:
        raise Unreadable
    return value


def _member(kind: type, name: str) -> Any:
    return storage.member(kind, name)[0]


def attribute(owner: Any, name: str) -> Any:
    """Returns `owner.name`."""
    kind = type(owner)
    if name == "shape" and (shape := shape_of(owner)) is not None:
        return tuple(shape)
    if name == "value" and inherits(kind, "absl", "FlagHolder"):
        return _setting(stored(owner, "_flagvalues"), stored(owner, "_name"))
    if type(_member(kind, "__getattribute__")) is not types.WrapperDescriptorType:
        return _setting(owner, name)
    try:
        return stored(owner, name)
    except Unreadable:
        if _member(kind, name) is not MISSING:
            raise
    if issubclass(kind, dict) and _member(kind, "__getattr__") in (dict.__getitem__, dict.get):
        return item(owner, name)
    return _setting(owner, name)


def item(owner: Any, key: Any) -> Any:
    """Returns `owner[key]`."""
    if not is_a(key, str, int):
        raise Unreadable
    for kind in (dict, list, tuple, range):
        if _acts_as(owner, kind, "__getitem__"):
            return _held(owner, key) if kind is dict else owner[key]
    return _setting(owner, key)


def _acts_as(subject: object, kind: Any, method: str) -> bool:
    return _member(type(subject), method) is _member(kind, method)


def _held(mapping: Any, key: object) -> Any:
    if not issubclass(type(mapping), dict) or not dict.__contains__(mapping, key):
        raise Unreadable
    return dict.__getitem__(mapping, key)


def _setting(config: Any, key: object) -> Any:
    """Returns a value from the storage of OmegaConf, ml_collections or absl's flags."""
    kind = name_of(type(config))
    if kind == ("absl", "FlagValues"):
        return stored(_held(stored(config, "__flags"), key), "_value")
    if kind in (("ml_collections", "ConfigDict"), ("ml_collections", "FrozenConfigDict")):
        return _held(stored(config, "_fields"), key)  # a lazy reference is no number
    if kind == ("omegaconf", "DictConfig"):
        node = _held(stored(config, "_content"), key)
        if not inherits(type(node), "omegaconf", "ValueNode"):
            return node
        value = stored(node, "_val")
        if not (type(value) is str and ("${" in value or value == "???")):
            return value
    raise Unreadable


def length(subject: Any) -> int:
    """Returns `len(subject)`."""
    if (found := length_of(subject)) is None:
        raise Unreadable
    return found
