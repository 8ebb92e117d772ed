import gc
import os
import platform
import shutil
from functools import cache

import pytest
from hypothesis import settings

from stepwire.emulator.engines import ENGINES
from stepwire.testbed.scenario.cycle_collection import collect_cycles_rarely
from tests.support.command import STORED_RUNS
from tests.support.harness import SAMPLES

os.environ["PY_IGNORE_IMPORTMISMATCH"] = "1"  # a compiled module's doctests are collected from its source file
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=150, database=None)
settings.load_profile("seeded")
collect_cycles_rarely()


def pytest_collection_finish():
    gc.freeze()  # all that the tests' modules have imported


@cache
def _missing(engine):
    return "; ".join(f"{f.what}: {f.detail}" for f in ENGINES[engine].examine(thorough=True) if not f.ok)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    for engine in ENGINES:
        if item.get_closest_marker(engine) and (missing := _missing(engine)):
            reason = f"the {engine} engine cannot run here ({missing})"
            if os.environ.get("CI") == "true" and (engine == "live" or platform.machine() == "x86_64"):
                pytest.fail(reason)
            pytest.skip(reason)


@pytest.fixture(scope="session")
def samples():
    if not SAMPLES.is_dir():
        pytest.skip("the public sample files (../shared/samples) are absent")
    return SAMPLES


@pytest.fixture
def runs(tmp_path):
    """A copy of the stored runs."""
    shutil.copytree(STORED_RUNS, tmp_path / "runs")
    return tmp_path / "runs"
