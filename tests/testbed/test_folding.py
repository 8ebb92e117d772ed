import json
from statistics import fmean

import pytest

import stepwire
from stepwire.testbed.predict.loading.fold_choice import smallest_fold
from stepwire.testbed.predict.solvers.solvers import solvers_for
from stepwire.workloads.actions.expansion import count_messages
from tests.support.closed_forms import GIB, NIC
from tests.support.command import stepwire_cli
from tests.support.design_cases import FOLDED, LLAMA_70B, four_layers, h100s, servers, two_sites
from tests.support.harness import saved

ALL_REDUCE = {"kind": "collective", "op": "all_reduce", "size": "1 GiB"}
DATA_PARALLEL = {"fabric": servers("rail", 8), "workload": four_layers(parallel={"tp": 4, "dp": 8}), "iterations": 1}


def best(scenario):
    return stepwire.predict(scenario, model="flow").summary["best"]


def flow_s(scenario):
    models = solvers_for(scenario)
    each = (
        models.simulate_with_events(scenario.plan, scenario.effects, 1)
        if scenario.effects
        else models.simulate_each(scenario.plan)
    )
    return fmean(timeline.time_s for timeline in each)


@pytest.mark.parametrize(("ranks", "delay_us"), [(1024, 1), (1000, 50), (16_384, 5)])
def test_a_long_ring_keeps_its_bytes_and_its_latencies(ranks, delay_us):
    fabric = servers("rail", ranks, 1, nic={"rate": "400 Gb/s", "delay": f"{delay_us} us"})
    summary = stepwire.predict({"fabric": fabric, "workload": ALL_REDUCE}, model="flow").summary
    right_s = 2 * (ranks - 1) * (2 * delay_us * 1e-6 + GIB / ranks / 50e9)
    assert summary["best"] == {"model": "flow", "iteration_time_s": pytest.approx(right_s, rel=1e-4), "doubts": []}
    assert (summary["ranks"], summary["folded"]["ranks"]) == (ranks, 2)
    assert summary["bound"]["bytes"] == pytest.approx(2 * (ranks - 1) / ranks * GIB, rel=1e-4)


def test_a_ring_through_two_sites_waits_for_the_long_haul_twice_a_pass():
    """Each of the 2 x 511 steps takes 2 us and a piece. Four of them cross 1,000 km and two gateways instead."""
    fabric = two_sites(servers("rail", 256, 1, nic=NIC), distance="1000 km", rate="400 Gb/s", dsp_delay="0 s")
    right_s = 2 * 511 * (2e-6 + GIB / 512 / 50e9) + 4 * (1000 * 1.468 / 299_792.458 + 2e-6)
    assert best({"fabric": fabric, "workload": ALL_REDUCE})["iteration_time_s"] == pytest.approx(right_s, rel=1e-3)


def test_a_shared_link_is_divided_among_those_that_it_stands_for():
    """Half of what 288 GPUs send leaves their site."""
    fabric = two_sites(servers("rail", 72, nic=NIC), distance="10 km", rate="1600 Gb/s")
    summary = stepwire.predict(
        {"fabric": fabric, "workload": ALL_REDUCE | {"op": "all_to_all", "algorithm": "direct"}}, model="flow"
    ).summary
    assert summary["best"]["iteration_time_s"] == pytest.approx(288 * GIB / 2 / 200e9, rel=1e-3)
    assert summary["folded"]["link_shares"]["long-haul"] == pytest.approx(summary["folded"]["ranks"] / 576, rel=1e-3)


@pytest.mark.parametrize("name", [name for name in FOLDED if "Clos" not in name])
def test_the_smallest_fold_takes_as_long_as_the_whole_job_without_being_checked(name):
    whole = stepwire.load(FOLDED[name])
    folded = smallest_fold(whole)
    assert folded.ranks <= whole.ranks / 2 and count_messages(folded.plan) < count_messages(whole.plan) / 2
    assert flow_s(folded) == pytest.approx(flow_s(whole), rel=0.02)


def test_what_an_event_singles_out_is_kept():
    slow = {"kind": "slow-rank", "rank": 13, "factor": 4}
    weak = {"kind": "degrade", "link": ["gpu22", "rail2"], "rate": "10 Gb/s"}
    quiet_s = best(DATA_PARALLEL)["iteration_time_s"]
    for event, rank in ((slow, 13), (weak, 22)):
        whole = stepwire.load(DATA_PARALLEL | {"events": [event]})
        folded = smallest_fold(whole)
        assert rank in folded.folding.fold.ranks and folded.ranks < whole.ranks
        assert flow_s(folded) == pytest.approx(flow_s(whole), rel=0.02) and flow_s(folded) > 1.1 * quiet_s


def test_what_folding_cannot_keep_is_a_doubt():
    fabric = {"kind": "leaf-spine", "leaves": 32, "gpus_per_leaf": 32, "spines": 4, "nic": NIC}
    scenario = {"fabric": fabric, "workload": ALL_REDUCE | {"op": "all_to_all", "algorithm": "ring"}, "iterations": 1}
    scenario["events"] = [{"kind": "down", "link": ["leaf3", "spine1"], "reroute_after": "1 ms"}]
    doubts = " ".join(best(scenario)["doubts"])
    assert "leaves out the event" in doubts and "ECMP" in doubts


def test_ecmp_collisions_are_in_a_folded_time():
    """Eight rings leave each leaf by eight uplinks. Some uplink of the 64 leaves is bound to take three or more."""
    workload = {"kind": "llm", "model": "llama-3.1-8b", "parallel": {"tp": 8, "dp": 64}, "zero": 1, "overlap": False}
    clos, rail = (
        stepwire.predict({"fabric": fabric, "workload": workload}).summary
        for fabric in (h100s(512, "clos", radix=64, servers_per_leaf=1), h100s(512))
    )
    clos_s, rail_s = (each["predicted"]["flow"]["breakdown_s"]["dp"] for each in (clos, rail))
    assert clos_s > 2.5 * rail_s and any("ECMP" in doubt for doubt in clos["best"]["doubts"])


def test_a_job_that_does_not_repeat_stays_whole_and_says_so():
    flows = {"kind": "flows", "flows": [{"src": 0, "dst": 1, "size": "1 GB"}]}
    facts = stepwire.check({"fabric": servers("rail", 3, 1), "workload": flows}, fold=True)
    assert (facts["ranks"], "folded" in facts) == (3, False) and "The job is whole" in facts["notes"][0]


def test_a_refusal_offers_folding_and_check_shows_the_fold(tmp_path):
    path = saved(tmp_path, {"fabric": servers("rail", 512), "workload": ALL_REDUCE})
    refused = stepwire_cli("check", path)
    assert refused.returncode == 2 and "`stepwire run --fold`" in refused.stderr
    facts = json.loads(stepwire_cli("check", path, "--fold", "--json").stdout)
    assert (facts["ranks"], facts["folded"]["whole_ranks"]) == (4, 2048)
    assert "2,048 ranks folded to 4" in stepwire_cli("check", path, "--fold").stdout


def test_a_large_training_job_has_a_flow_model_for_all_of_its_gpus():
    summary = stepwire.predict(LLAMA_70B).summary
    flow, simple = summary["predicted"]["flow"], summary["predicted"]["alpha_beta"]
    assert (summary["best"]["model"], summary["ranks"], summary["hardware"]["nics"]) == ("flow", 512, 512)
    assert flow["training"]["tokens_per_s"] == pytest.approx(512 * 4096 / flow["iteration_time_s"])
    carried = [
        {level: share * each["iteration_time_s"] for level, share in each["utilisation"]["levels"].items()}
        for each in (flow, simple)
    ]
    assert carried[0] == pytest.approx(carried[1])


def test_a_real_program_cannot_be_folded():
    with pytest.raises(stepwire.InputError, match="fold: a real program needs all of its ranks"):
        stepwire.load({"fabric": servers("rail", 4, 1), "workload": {"kind": "train"}, "fold": True})
