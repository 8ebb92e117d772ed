"""Merging a pass's like collectives keeps the answer, and its flows are not called the job's."""

import pytest

import stepwire
from tests.support.command import stepwire_cli
from tests.support.design_cases import four_layers
from tests.support.real_gpus import best_s, job, servers

ONE_WAY_S = 400 * 1.468 / 299_792.458 + 7.5e-6
FOUR_LAYERS = four_layers()["model"]


def two_sites(distance="400 km", rate="800 Gb/s", count=1):
    return {"kind": "sites", "sites": 2, "site": servers(count, 2), "long_haul": {"distance": distance, "rate": rate}}


def is_merged(scenario):
    return any(task.calls > 1 for task in stepwire.load(scenario).plan.collectives)


@pytest.mark.parametrize(("more", "passes"), [({}, 1), ({"merge": True}, 1), ({"micro_batches": 16}, 16)])
def test_each_of_a_layers_calls_pays_the_distance_between_sites(more, passes):
    """A layer makes ten ring calls, and the model's ends four. Each crosses the long link twice in a row."""
    near_s, far_s = (best_s(job(two_sites(km), parallel={"tp": 4}, **more)) for km in ("400 km", "800 km"))
    assert far_s - near_s == pytest.approx(passes * (32 * 10 + 4) * 2 * (ONE_WAY_S - 7.5e-6), rel=0.005)


def test_a_small_job_is_not_merged_where_that_would_make_much_of_its_time_a_computed_wait():
    assert not is_merged(job(two_sites(), parallel={"tp": 4}))
    assert is_merged(job(two_sites(), parallel={"tp": 2, "pp": 2}))


@pytest.mark.parametrize(
    "scenario",
    [
        job(two_sites(rate="6400 Gb/s"), parallel={"cp": 4}),
        job(two_sites(rate="6400 Gb/s"), "mixtral-8x7b", parallel={"ep": 4}),
        job(servers(1, 8), parallel={"tp": 8}, sequence=32768),
        job(servers(2, 4), parallel={"tp": 4, "dp": 2}, overlap=["dp", "tp"], zero=1),
        job(servers(2, 4, nics_per_server=1), FOUR_LAYERS, parallel={"tp": 8}),
        job(servers(2, 2), FOUR_LAYERS, parallel={"tp": 4}, overlap=["tp"]) | {"nccl": {"max_nchannels": 1}},
    ],
)
def test_the_default_is_within_one_per_cent_of_the_unmerged_job(scenario):
    assert best_s(scenario) == pytest.approx(best_s(scenario, {"workload.merge": False}), rel=0.01)


@pytest.mark.parametrize(("nics", "is_slower"), [(1, True), (4, False)])
def test_a_job_that_stays_merged_has_a_doubt_where_its_ranks_would_run_ahead(nics, is_slower):
    scenario = job(servers(2, 4, nics_per_server=nics), FOUR_LAYERS, parallel={"tp": 8}, merge=True)
    best = stepwire.predict(scenario).summary["best"]
    assert (best["iteration_time_s"] > 1.02 * best_s(scenario, {"workload.merge": False})) == is_slower
    assert any("run ahead" in text for text in best["doubts"]) == is_slower


def test_a_search_does_not_put_tensor_parallelism_across_sites():
    one_schedule = {"workload.schedule": ["1f1b"]}
    first = stepwire.search(job(two_sites(), global_batch=1, zero=1), layouts=True, vary=one_schedule)[0]
    assert first["workload.parallel.tp"] < 4 and first["iteration_time_s"] < 0.3


def test_merged_flows_are_named_as_such():
    def fct_s(**more):
        return stepwire.predict(job(servers(1, 2), parallel={"tp": 2}, **more)).summary["predicted"]["flow"]["fct_s"]

    assert fct_s()["merged"] and "merged" not in fct_s(merge=False)
    assert "merged messages' FCT p50" in stepwire_cli("predict", "llama-3d").stdout
