"""The folders' import rule, and the examples in docstrings."""

import ast
import doctest
from importlib import import_module

import pytest

from tests.support import ROOT

SHARED = {"errors", "settings", "tabular", "units"}
MAY_IMPORT = {
    "emulator": {"emulator"},
    "workloads": {"workloads"},
    "monitoring": {"monitoring"},
    "testbed": {"testbed", "emulator", "workloads", "monitoring"},
}


def imported_parts(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        # Bare `stepwire` is the public API, which lives in testbed.
        yield from ((name + ".testbed").split(".")[1] for name in names if name.split(".")[0] == "stepwire")


def test_every_form_of_import_is_seen():
    source = "import os, stepwire\nfrom stepwire import units\ndef f():\n from stepwire.emulator.tcp import Tcp"
    assert list(imported_parts(source)) == ["testbed", "units", "emulator"]


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_a_folder_imports_only_what_it_may(folder):
    found = {(path.name, part) for path in (ROOT / folder).rglob("*.py") for part in imported_parts(path.read_text())}
    assert found
    assert {(name, part) for name, part in found if part not in MAY_IMPORT[folder] | SHARED} == set()


def test_shared_modules_import_no_folder():
    assert {
        part for name in SHARED for part in imported_parts((ROOT / f"src/stepwire/{name}.py").read_text())
    } <= SHARED


def test_docstring_examples_are_true():
    paths = [*(path for folder in MAY_IMPORT for path in (ROOT / folder).rglob("*.py")), ROOT / "src/stepwire/units.py"]
    names = [path.relative_to(ROOT).with_suffix("").parts for path in paths if ">>>" in path.read_text()]
    results = [doctest.testmod(import_module(".".join(("stepwire", *n)).replace("src.stepwire.", ""))) for n in names]
    assert results
    assert [result.failed for result in results] == [0] * len(results)
