"""The C hot path. It is optional: without a compiler, its Python twin takes over."""

import sysconfig
from glob import glob

from setuptools import Extension, setup

HOT_PATH = Extension(
    "stepwatch._recorder._hot",
    ["src/c/module.c"],
    depends=sorted(glob("src/c/*.h")),
    py_limited_api=True,
    optional=True,
)

if sysconfig.get_config_var("Py_GIL_DISABLED"):  # free-threaded builds have no stable ABI
    setup()
else:
    setup(ext_modules=[HOT_PATH], options={"bdist_wheel": {"py_limited_api": "cp310"}})
