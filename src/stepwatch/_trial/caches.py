"""The frameworks' caches: a protected job may download into them, but can't change their files."""

from __future__ import annotations

import os
import shutil
import stat

# A variable, its folder by default, and the parts of that which hold downloads.
_DOWNLOADS = {
    "HF_HOME": ("{cache}/huggingface", ("hub", "datasets")),
    "HF_HUB_CACHE": (None, ("",)),
    "HF_DATASETS_CACHE": (None, ("",)),
    "TORCH_HOME": ("{cache}/torch", ("hub",)),
    "KERAS_HOME": ("~/.keras", ("datasets", "models")),
}
_COMPILED = ("TRITON_CACHE_DIR", "TORCH_EXTENSIONS_DIR", "CUDA_CACHE_PATH")
_COMPILED_IF_SET = ("TORCHINDUCTOR_CACHE_DIR", "JAX_COMPILATION_CACHE_DIR")
_UNFINISHED = (".incomplete", ".partial", ".lock")


def download_folders() -> dict[str, str]:
    """Returns the real folder of each cache, by its variable."""
    cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    named = {
        variable: os.environ.get(variable) or (default or "").format(cache=cache)
        for variable, (default, _) in _DOWNLOADS.items()
    }
    return {name: os.path.realpath(os.path.expanduser(one)) for name, one in named.items() if one}


def stand_ins(scratch: str) -> dict[str, str]:
    """Returns variables that move the caches into `scratch`, where native code may write.

    A download cache's stand-in has a link to each of its files.
    """
    compiled = (*_COMPILED, *filter(os.environ.get, _COMPILED_IF_SET))
    variables = {name: os.path.join(scratch, name) for name in (*compiled, *download_folders())}
    for name, real in download_folders().items():
        for folder, inner, files in os.walk(real):
            os.makedirs(mirror := variables[name] + folder.removeprefix(real))
            links = [one for one in inner if os.path.islink(os.path.join(folder, one))]
            for one in (*files, *links):
                os.symlink(os.path.join(folder, one), os.path.join(mirror, one))
    return variables


def keep_downloads(scratch: str, is_overlaid: bool) -> None:
    """Moves new files to the real caches. It never replaces one."""
    for name, real in download_folders().items():
        top = os.path.join(scratch, "files") + real if is_overlaid else os.path.join(scratch, name)
        for part in _DOWNLOADS[name][1]:
            for folder, _, files in os.walk(os.path.join(top, part)):
                for file in (os.path.join(folder, one) for one in files):
                    target = real + file.removeprefix(top)
                    if _is_a_download(file) and not os.path.lexists(target):
                        os.makedirs(os.path.dirname(target), exist_ok=True)
                        shutil.move(file, target)


def _is_a_download(file: str) -> bool:
    is_whole = not any(mark in file for mark in _UNFINISHED)
    if os.path.islink(file):  # the hub's own links are relative, and a stand-in's are not
        return is_whole and not os.path.isabs(os.readlink(file))
    return is_whole and stat.S_ISREG(os.lstat(file).st_mode)
