# `stepwatch run` puts this folder on PYTHONPATH, so every Python that the job starts runs this
# file. That may be any version, in any environment: the syntax here stays old.
import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))
_PACKAGE = os.path.dirname(os.path.dirname(_HERE))


def _attach():  # type: () -> None
    from importlib import util

    # By its location: the job's environment need not have stepwatch installed.
    spec = util.spec_from_file_location("stepwatch", os.path.join(_PACKAGE, "__init__.py"))
    assert spec is not None and spec.loader is not None
    sys.modules["stepwatch"] = package = util.module_from_spec(spec)
    spec.loader.exec_module(package)

    from stepwatch._launch import attach

    attach.in_launched_process()


sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]

if sys.version_info >= (3, 10) and "STEPWATCH_RUN" in os.environ:
    try:
        _attach()
    except Exception as error:
        if os.environ.get("STEPWATCH_STRICT") == "1":
            raise
        sys.stderr.write("stepwatch: warning: this process is not recorded: " + repr(error) + "\n")

# The environment's own sitecustomize, which this one hides, runs as it would have.
_this = sys.modules.pop("sitecustomize")
try:
    import sitecustomize  # type: ignore[import-not-found, unused-ignore]  # noqa: F401
except ImportError as error:
    if getattr(error, "name", "sitecustomize") != "sitecustomize":
        raise
finally:
    sys.modules.setdefault("sitecustomize", _this)
