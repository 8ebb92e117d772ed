"""Jobs that are small enough to follow whole, for checking what is said of their folded forms."""

import stepwire
from stepwire.monitoring.analysis.statistics import fct_statistics
from stepwire.testbed.predict.job_fcts import estimated_fcts
from stepwire.testbed.predict.loading.fold_choice import smallest_fold
from stepwire.testbed.predict.models.estimates import is_measurable
from stepwire.testbed.predict.solvers.solvers import solvers_for
from stepwire.testbed.scenario.cycle_collection import without_cycle_collection
from tests.support.design_cases import four_layers, h100s, two_sites

_DENSE = four_layers(parallel={"tp": 8, "pp": 2}, micro_batches=4, zero=1)
_EXPERTS = four_layers("qwen3-30b-a3b", parallel={"ep": 16, "pp": 2}, micro_batches=2, zero=1)
_CLOS = {"radix": 16, "oversubscription": 3}
_CIRCUITS = {"ocs": {"switch_time": "1 ms"}}
FCT_CASES = {
    "dense, 64 on rails": (h100s(64), _DENSE),
    "dense, 256 on rails": (h100s(256), _DENSE),
    "dense, 128 on a Clos": (h100s(128, "clos", **_CLOS), _DENSE),
    "dense, 64 on circuits": (h100s(64, "ocs", **_CIRCUITS), _DENSE),
    "dense, 128 at two sites": (two_sites(h100s(64)), _DENSE | {"placement": ["tp", "pp", "dp"]}),
    "dense with tp 2, 64 on rails": (h100s(64), _DENSE | {"parallel": {"tp": 2, "pp": 2}}),
    "data parallel alone, 64 on rails": (h100s(64), four_layers(zero=1, buckets=1)),
    "ep 8, 64 on rails": (h100s(64), four_layers("mixtral-8x7b", parallel={"ep": 8, "pp": 2}, micro_batches=4, zero=1)),
    "ep 16, 64 on rails": (h100s(64), _EXPERTS),
    "ep 16, 64 on a Clos": (h100s(64, "clos", **_CLOS), _EXPERTS),
    "ep 16, 64 on circuits": (h100s(64, "ocs", **_CIRCUITS), _EXPERTS),
    "ep 16, 64 at two sites": (two_sites(h100s(32)), _EXPERTS),
}
# These have too many messages for `predict` to follow them all.
_ALL_LAYERS = _DENSE | {"model": "llama-3.1-8b"}
_MORE_EXPERTS = _EXPERTS | {"model": _EXPERTS["model"] | {"num_hidden_layers": 16}, "micro_batches": 12}
FCT_CASES |= {
    "data parallel alone, 256 on rails": (h100s(256), four_layers(zero=1, buckets=1)),
    "32 layers, 128 on a Clos": (h100s(128, "clos", **_CLOS), _ALL_LAYERS),
    "32 layers, 128 at two sites": (two_sites(h100s(64)), _ALL_LAYERS | {"placement": ["tp", "pp", "dp"]}),
    "16 layers, ep 16, 64 on rails": (h100s(64), _MORE_EXPERTS),
    "16 layers, ep 16, 64 on a Clos": (h100s(64, "clos", **_CLOS), _MORE_EXPERTS),
    "16 layers, ep 16, 64 on circuits": (h100s(64, "ocs", **_CIRCUITS), _MORE_EXPERTS),
}


@without_cycle_collection()
def every_message(fabric, workload):
    """The FCTs' statistics, with nothing merged or folded."""
    scenario = stepwire.load({"fabric": fabric, "workload": workload | {"merge": False}, "fold": False})
    flows = solvers_for(scenario).simulate(scenario.plan).flows
    return fct_statistics([flow.fct_s for flow in flows if is_measurable(flow)])


def predicted(fabric, workload):
    """The same as `predict --model flow` gives them for the merged job."""
    merged = {"fabric": fabric, "workload": workload | {"merge": True}}
    summary = stepwire.predict(merged, model="flow").summary
    return summary.get("job_fct_s", summary["predicted"]["flow"]["fct_s"])


def estimated(fabric, workload):
    """The same as a large job gets them: merged, and folded as far as it can be."""
    folded = smallest_fold(stepwire.load({"fabric": fabric, "workload": workload | {"merge": True}}))
    return estimated_fcts(folded, solvers_for(folded).simulate(folded.plan))


def across_a_long_haul(wavelengths, km, nccl, model="llama-3.1-70b"):
    """32 GPUs under DCQCN, whose replicas are at two sites. Their NICs can fill eight wavelengths."""
    return {
        "fabric": two_sites(h100s(16), distance=f"{km} km", transceiver="800ZR", wavelengths=wavelengths),
        "workload": _DENSE | {"model": four_layers(model)["model"], "placement": ["tp", "pp", "dp"]},
        "transport": "roce",
        "nccl": nccl,
        "iterations": 1,
        "warmup": 0,
    }
