"""JAX's switches for debugging, and its cache of compiled functions."""

from __future__ import annotations

import os
from typing import Any

from stepwatch._changes.change import CallArguments, Override, users_line
from stepwatch._recorder import session

_CACHE = "~/.cache/jax"


def turn_off(change: Override, jax: Any) -> None:
    edit = f'jax.config.update("{change.setting}", False)'

    def keep_off(call: CallArguments) -> None:
        if call.get("name") == change.setting and call.get("val"):
            call.set("val", False)
            change.made(edit, users_line())

    if getattr(jax.config, change.setting):  # by a variable
        jax.config.update(change.setting, False)
        change.made(edit, None)
    change.before(jax, "config.update", keep_off)


def compilation_cache(change: Override, jax: Any) -> None:
    """Trials keep theirs apart. By default, JAX leaves out what compiles within a second."""
    caches = session.current.config.get("caches") if session.current else None
    folder = os.path.join(caches, "jax") if caches else os.path.expanduser(_CACHE)
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    change.made(
        f'jax.config.update("jax_compilation_cache_dir", os.path.expanduser("{_CACHE}")); '
        'jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)',
        None,
    )
