"""Compiles the RoCE data plane and the flow model's queues. Everything else about the package is in pyproject.toml."""

import os
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

FOLDERS = Path("src/stepwire/emulator/roce"), Path("src/stepwire/testbed/predict/solvers")
SOURCES = [path.with_suffix(".py") for folder in FOLDERS for path in sorted(folder.rglob("*.pxd"))]
DIRECTIVES = {
    "annotation_typing": False,  # the annotations are for mypy; the .pxd files give the C types
    "infer_types": True,
    "boundscheck": False,
    "wraparound": False,
    "initializedcheck": False,
    "cdivision": True,
    "cpow": True,
    "auto_pickle": False,
}

OPTIMISATION = [] if "-O" in os.environ.get("CFLAGS", "") else ["-O3"]
FLAGS = [*OPTIMISATION, "-g0", "-ffp-contract=off", "-fno-plt"]  # fused multiply-adds would differ between processors
modules = cythonize(
    [Extension(".".join(path.with_suffix("").parts[1:]), [str(path)], extra_compile_args=FLAGS) for path in SOURCES],
    include_path=["src"],
    build_dir="build",
    compiler_directives=DIRECTIVES,
)
for module in modules:
    module.optional = True  # without a C compiler the same modules run as plain Python, and `stepwire doctor` says so
setup(ext_modules=modules, options={"build_ext": {"parallel": True}})
