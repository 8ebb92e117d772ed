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
# LLM Foundry's benchmarks have `mixed_precision: PURE`. NVIDIA's have `grad_sync_dtype: bf16`, or the performance mode
# of NeMo 2.2's recipes, which turns `grad_reduce_in_fp32` off.
_REDUCED_IN_BF16 = ("mpt-", "dgxc-")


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


def _even_layers(layers, stages):
    """Megatron's split. Where the layers do not divide, the embedding and the head each take a layer's place."""
    each = -(-layers // stages)
    ends = each - (each * stages - layers) // 2
    return [ends, *[each] * (stages - 2), ends]


def _as_it_was_run(scenario, row):
    """The table has no columns for these. Every other row keeps its stack's defaults."""
    own = {}
    if row["id"].startswith(_REDUCED_IN_BF16):
        own["gradient_dtype"] = "bf16"
    if row["id"].startswith("dgxc-nemotron"):  # unlike GPT-3, whose family stands in for it
        own["model"] = scenario["workload"]["model"] | {"tie_word_embeddings": False}
    if row["pp"] > 1:
        own["layers"] = _even_layers(row["layers"], row["pp"])
    return scenario | {"workload": scenario["workload"] | own}


def steps():
    tools = _converters()
    rows = tools["rows"]("training")
    scenarios = [_as_it_was_run(tools["training"](row), row) for row in rows]
    return [Published(r["id"], each, float(r["step_seconds"]), r) for r, each in zip(rows, scenarios, strict=True)]


def collectives():
    tools = _converters()
    rows = tools["rows"]("collectives")
    return [Published(row["case"], tools["collective"](row), float(row["time_us"]) / 1e6, row) for row in rows]


def median_size(errors):
    return median(map(abs, errors))
