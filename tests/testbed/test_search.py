import json
from contextlib import suppress
from itertools import permutations, product

import pytest

import stepwire
from tests.support.command import stepwire_cli, table
from tests.support.design_cases import four_layers, h100s, servers, two_sites
from tests.support.harness import saved

FAST_NIC = {"rate": "800 Gb/s", "delay": "1 us"}
SMALL = {
    "fabric": servers("rail", 2, gpu="a100-40gb"),
    "workload": four_layers(global_batch=8, sequence=8192, zero=1, merge=True),
}
SITES = {
    "fabric": two_sites(servers("rail", 2, 2, nic=FAST_NIC), distance="1 km", transceiver="400ZR", wavelengths=1),
    "workload": {"kind": "collective", "op": "all_to_all", "size": "1 GB", "algorithm": "direct"},
}
WAVELENGTHS = "fabric.long_haul.wavelengths"
ONE_SCHEDULE = {"workload.schedule": ["1f1b"]}


def time_s(scenario, overrides=None):
    return stepwire.predict(stepwire.load(scenario, overrides)).summary["best"]["iteration_time_s"]


@pytest.mark.slow
def test_it_finds_what_trying_everything_finds():
    every = []
    for degrees in product((1, 2, 4, 8), repeat=4):
        parallel = dict(zip(("tp", "cp", "dp", "pp"), degrees, strict=True))
        for placement in permutations(kind for kind, degree in parallel.items() if degree > 1):
            with suppress(stepwire.InputError):
                scenario = stepwire.load(SMALL, {"workload.parallel": parallel, "workload.placement": list(placement)})
                every += [time_s(scenario)] * (scenario.plan.memory_bytes <= 40 * 2**30)
    found = stepwire.search(SMALL, layouts=True, vary=ONE_SCHEDULE).summary
    assert [each["iteration_time_s"] for each in found["candidates"][:5]] == sorted(every)[:5]
    assert found["dropped"]["too_slow"] and len(found["candidates"]) + found["dropped"]["too_slow"] == len(every)
    assert time_s(SMALL, found["candidates"][0]["settings"]) == min(every)


def test_it_finds_the_best_schedule_too():
    """Two GPUs have four layouts."""
    scenario = {"fabric": servers("rail", 2, 1, nic=FAST_NIC), "workload": four_layers(global_batch=8, zero=1)}
    every = [time_s(scenario, {"workload.parallel": {kind: 2}}) for kind in ("tp", "cp", "dp")]
    for schedule in ("1f1b", "zero-bubble", "zbv", "dualpipe", "dualpipev"):
        every.append(time_s(scenario, {"workload.parallel": {"pp": 2}, "workload.schedule": schedule}))
    found = stepwire.search(scenario, layouts=True)
    assert [row["iteration_time_s"] for row in found][:5] == sorted(every)[:5]


def test_layouts_keep_the_global_batch_and_what_does_not_fit_is_dropped():
    scenario = {"fabric": h100s(8), "workload": {"kind": "llm", "model": "llama-3.1-8b", "micro_batches": 2}}
    scenario["workload"] |= {"merge": True, "buckets": 2}  # for speed
    found = stepwire.search(scenario, layouts=True, vary=ONE_SCHEDULE)
    assert found.summary["dropped"]["memory"] and max(row["gpu_memory_bytes"] for row in found) <= 80 * 2**30
    assert {row["workload.parallel.dp"] * row["workload.micro_batches"] for row in found} == {16}
    with pytest.raises(stepwire.InputError, match="no candidate fits"):
        stepwire.search(scenario, layouts=True, overrides={"workload.model": "llama-3.1-405b"})


def test_the_fewest_wavelengths_within_a_share_of_the_fastest(tmp_path):
    """Each site sends 2 GB to the other, which takes 40 ms on one wavelength. With enough, the NICs are the limit."""
    flags = f"--vary={WAVELENGTHS}=1..8", "--minimise", WAVELENGTHS, "--within", "5%", "--out", tmp_path / "out"
    found = json.loads(stepwire_cli("search", saved(tmp_path, SITES), *flags, "--json").stdout)
    times_s = {count: time_s(SITES, {WAVELENGTHS: count}) for count in range(1, 9)}
    assert times_s[1] == pytest.approx(0.04, rel=0.01)
    near = [count for count, each_s in times_s.items() if each_s <= 1.05 * min(times_s.values())]
    assert [each["settings"] for each in found["candidates"]] == [{WAVELENGTHS: count} for count in near] and near[
        0
    ] > 1
    assert sorted(row[WAVELENGTHS] for row in table(tmp_path / "out/search.csv")) == list("12345678")
    assert "Time against cost" in (tmp_path / "out/report.html").read_text()


def test_a_baseline_sets_the_limit_and_the_best_trade_offs_are_marked():
    vary = {WAVELENGTHS: [1, 2], "fabric.long_haul.distance": ["10 km", "100 km"]}
    rows = stepwire.search(SITES, vary=vary, minimise="cost")
    assert [(row[WAVELENGTHS], row["pareto"]) for row in rows] == [(1, True), (1, False), (2, True), (2, False)]
    two = stepwire.load(SITES, {WAVELENGTHS: 2})
    assert {row[WAVELENGTHS] for row in stepwire.search(SITES, vary=vary, within=0.05, baseline=two)} == {2}


def test_after_a_rank_slows_its_replica_gets_less_to_do():
    workload = four_layers(parallel={"dp": 4}, micro_batches=6, zero=1)
    events = [{"kind": "slow-rank", "rank": 2, "factor": 3, "iteration": 1}]
    found = stepwire.search(
        {"fabric": servers("rail", 4, 1, nic=FAST_NIC), "workload": workload, "events": events}, after_events=True
    ).summary
    first = found["candidates"][0]
    shares = first["settings"]["workload.micro_batches"]
    assert (sum(shares), shares[2], first["switch_s"], first["iterations_to_repay"]) == (24, 2, 0, 0)
    assert first["iteration_time_s"] < 0.5 * found["present_s"]
    assert any(each.get("switch_s") for each in found["candidates"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "give --layouts, or --vary"),
        ({"layouts": True}, "workload: only one job of `kind: llm`"),
        ({"vary": {WAVELENGTHS: [1]}, "minimise": "costs"}, 'did you mean "cost"'),
        ({"vary": {"fabric.topology": ["line"]}, "minimise": "fabric.topology"}, "is no amount"),
        ({"vary": {WAVELENGTHS: [1]}, "within": "five"}, "is not a percentage"),
        ({"vary": {"fabric.site.serves": [1]}}, 'did you mean "servers"'),
        ({"after_events": True}, "needs an event without a duration"),
    ],
)
def test_a_search_that_makes_no_sense_says_why(arguments, message):
    with pytest.raises(stepwire.InputError, match=message):
        stepwire.search(SITES, **arguments)


def test_a_folder_that_holds_something_else_is_left_alone(tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(stepwire.InputError, match="already holds something else"):
        stepwire.search(SITES, vary={WAVELENGTHS: [1]}, out=tmp_path)
    assert (tmp_path / "report.html").read_text() == "mine"
