"""Published measurements of real clusters, each as a scenario. They lie beside the checkout, in ../shared/clusters."""

import runpy
import sys
from functools import cache
from statistics import median
from typing import NamedTuple

import stepwire
from benchmarks.harness import SAMPLES

CLUSTERS = SAMPLES.with_name("clusters")
LARGE_BYTES = 16 * 2**20


class Published(NamedTuple):
    name: str
    scenario: dict
    time_s: float
    row: dict

    @property
    def source(self):
        return self.name.split("-")[0]

    def error(self):
        return stepwire.predict(self.scenario).summary["best"]["iteration_time_s"] / self.time_s - 1


@cache
def _converters():
    if not CLUSTERS.is_dir():
        sys.exit(f"{CLUSTERS} is absent; this benchmark needs the published measurements")
    return runpy.run_path(str(CLUSTERS / "scenarios.py"))


def steps():
    tools = _converters()
    return [Published(r["id"], tools["training"](r), float(r["step_seconds"]), r) for r in tools["rows"]("training")]


def collectives():
    tools = _converters()
    rows = tools["rows"]("collectives")
    return [Published(row["case"], tools["collective"](row), float(row["time_us"]) / 1e6, row) for row in rows]


def median_size(errors):
    return median(map(abs, errors))
