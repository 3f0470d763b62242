"""Libraries that open files in native code, which `diversion` doesn't see by itself."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable
from typing import Any

from stepwatch._adapters.patches import Patches
from stepwatch._changes.change import CallArguments, before

FOLDER = "folder"  # or a prefix, under which native code makes and prunes its own files
_BY_MODE, _CHECKPOINT, _DATABASE = "by its mode", "checkpoint", "database"

Divert = Callable[[str, str], str]  # given a path, and a mode of `open` or `FOLDER`

# By module: a function, its argument that is a path, and how it uses that.
NATIVE: dict[str, list[tuple[str, str, str]]] = {
    "torch": [
        ("serialization.save", "f", "w"),
        ("load", "f", "r"),
        ("jit.save", "f", "w"),
        ("jit.load", "f", "r"),
        ("jit.ScriptModule.save", "f", "w"),
        ("jit.RecursiveScriptModule.save", "f", "w"),
    ],
    **{
        f"safetensors.{framework}": [("save_file", "filename", "w"), ("load_file", "filename", "r")]
        for framework in ("torch", "numpy", "flax", "tensorflow")
    },
    "safetensors": [("safe_open", "filename", "r")],
    "tokenizers": [("Tokenizer.save", "path", "w")],
    "keras": [("callbacks.TensorBoard.__init__", "log_dir", FOLDER)],
    "h5py": [("File.__init__", "name", _BY_MODE)],
    "sqlite3": [("connect", "database", _DATABASE), ("dbapi2.connect", "database", _DATABASE)],
    "tensorflow": [
        ("train.Checkpoint.save", "file_prefix", FOLDER),
        ("train.Checkpoint.write", "file_prefix", FOLDER),
        ("train.Checkpoint.restore", "save_path", _CHECKPOINT),
        ("train.CheckpointManager.__init__", "directory", FOLDER),
        ("compat.v1.train.Saver.save", "save_path", FOLDER),
        ("compat.v1.train.Saver.restore", "save_path", _CHECKPOINT),
        ("saved_model.save", "export_dir", FOLDER),
        ("summary.create_file_writer", "logdir", FOLDER),
        ("compat.v2.summary.create_file_writer", "logdir", FOLDER),
    ],
    "torch.utils.tensorboard.writer": [("FileWriter.__init__", "log_dir", FOLDER)],
    "tensorboardX.writer": [("FileWriter.__init__", "logdir", FOLDER)],
}


def redirect(patches: Patches, divert: Divert, name: str, module: Any) -> None:
    """Gives the module's native functions the diverted paths."""

    def edit(argument: str, use: str, call: CallArguments) -> None:
        if isinstance(path := call.get(argument), (str, os.PathLike)):
            # If this fails, the call meets the real path, and its own error names that.
            with contextlib.suppress(OSError):
                call.set(argument, _diverted(divert, os.fspath(path), use, call))

    for function, argument, use in NATIVE[name]:
        names = [argument] * (use == _DATABASE)  # it has no signature
        before(patches, module, function, functools.partial(edit, argument, use), *names)
    if name == "torch":
        patches.put(module, "save", module.serialization.save)  # pickle wants one object


def _diverted(divert: Divert, path: str, use: str, call: CallArguments) -> str:
    if use == _CHECKPOINT:
        return divert(f"{path}.index", "r").removesuffix(".index")
    if use == _DATABASE:
        if path in ("", ":memory:") or call.get("uri"):
            return path
        divert(f"{path}-wal", "a")  # it holds the latest commits
        return divert(path, "a")
    return divert(path, (call.get("mode") or "r") if use == _BY_MODE else use)
