import sys
from pathlib import Path
from unittest.mock import patch

import pytest

import stepwire
from stepwire.monitoring.report.results import write_results
from stepwire.monitoring.run_folder.files import create_run_folder
from stepwire.monitoring.run_folder.reader import Run
from stepwire.testbed.predict.predict import prediction_of
from stepwire.testbed.run.capture_links import capture_ends
from stepwire.testbed.run.preparation import prepare
from stepwire.testbed.run.runner import Result, conclude
from stepwire.testbed.run.scaling.scale import choose_scale
from tests.emulator.link_contract.suite import run_inside
from tests.support.command import table


class _ReportedOnDemand(Result):
    """Drawing a report takes as long as a small run, and few tests read one."""

    @property
    def report(self):
        if not super().report.read_text():
            write_results(Run(self.folder))
        return super().report


def run_all(scenarios, root, overrides, preload="", capture=(), engine="virtual"):
    """Each scenario's result, by name, from one start of the engine and one import of PyTorch."""
    prepared = {}
    for number, (name, source) in enumerate(scenarios.items()):
        scenario = stepwire.load(source, overrides)
        scale, folder = choose_scale(scenario, engine), create_run_folder(root / str(number), name)
        prepare(
            folder,
            scenario,
            prediction_of(scenario),
            scale,
            engine,
            captures=capture_ends(scenario.fabric, capture),
        )
        prepared[name] = folder, scale
    batch = ["env", f"PRELOAD={preload}", sys.executable, "-P", str(Path(__file__).with_name("batch.py"))]
    memory_bytes = max(3 * 2**30, *(scale.memory_bytes for _, scale in prepared.values()))
    run_inside(engine, batch + [str(folder) for folder, _ in prepared.values()], root, memory_bytes=memory_bytes)
    with patch("stepwire.monitoring.report.results.render", return_value=""):
        results = {name: conclude(Run(folder), scale, 1.0) for name, (folder, scale) in prepared.items()}
    return {name: _ReportedOnDemand(result.folder, result.summary) for name, result in results.items()}


def time_s(result):
    assert result.verdict == "valid", result.summary["reasons"]
    return result.summary["iteration_time_s"]["median"]


def within_two_per_cent_above(right_s):
    """Coarse frames may add 1%, and nothing can take time away."""
    return pytest.approx(right_s * 1.01, abs=right_s * 0.0101)


def carried(result):
    rows = table(result.folder / "links.csv")
    return {(row["src"], row["dst"]): int(row["bytes"]) for row in rows if row["bytes"] != "0"}
