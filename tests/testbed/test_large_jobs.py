"""Small cases of benchmarks/large_jobs.py."""

import pytest

import stepwire
from stepwire.testbed.predict.job_fcts import estimated_fcts
from stepwire.testbed.predict.loading.fold_choice import smallest_fold
from stepwire.testbed.predict.solvers.solvers import solvers_for
from stepwire.testbed.scenario import budgets
from tests.support.closed_forms import GIB, MIB, NIC
from tests.support.command import stepwire_cli
from tests.support.design_cases import four_layers, h100s, servers, two_sites
from tests.support.harness import saved
from tests.support.large_job_cases import FCT_CASES, estimated, every_message, predicted

ALL_REDUCE = {"kind": "collective", "op": "all_reduce", "size": "1 GiB"}


@pytest.mark.parametrize("ranks", [1024, 16_384])
def test_a_folded_ring_has_the_fcts_of_its_own_pieces(ranks):
    summary = stepwire.predict({"fabric": servers("rail", ranks, 1, nic=NIC), "workload": ALL_REDUCE}).summary
    piece_s = pytest.approx(2e-6 + GIB / ranks / 50e9)
    right = {"count": pytest.approx(2 * (ranks - 1) * ranks, rel=0.01), "p50": piece_s, "p99": piece_s}
    assert summary["job_fct_s"] == summary["predicted"]["flow"]["fct_s"] == right | {"max": None, "estimated": True}


def test_a_merged_and_folded_job_has_the_fcts_of_the_whole_one():
    case = h100s(32), four_layers(parallel={"tp": 8, "pp": 2}, micro_batches=2, zero=1)
    right = every_message(*case)
    own = estimated(*case)
    assert [own[key] for key in ("count", "p50", "p99")] == pytest.approx(
        [right[key] for key in ("count", "p50", "p99")], rel=0.05
    )


@pytest.mark.slow
def test_the_estimate_sends_an_all_to_alls_local_pieces_before_those_that_need_circuits():
    case = FCT_CASES["16 layers, ep 16, 64 on circuits"]
    assert estimated(*case)["p50"] == pytest.approx(every_message(*case)["p50"], rel=0.05)


def test_a_long_rings_channels_drift_apart_in_the_estimate_too():
    workload = {"kind": "collective", "op": "all_gather", "size": "512 MB"}
    scenario = stepwire.load({"fabric": h100s(64), "workload": workload})
    whole = stepwire.predict(scenario, model="flow").summary["predicted"]["flow"]
    folded = smallest_fold(scenario)
    own = estimated_fcts(folded, solvers_for(folded).simulate(folded.plan))
    assert [own["p50"], own["p99"]] == pytest.approx([whole["fct_s"]["p50"], whole["fct_s"]["p99"]], rel=0.01)


def test_a_merged_job_with_few_messages_is_followed_again_for_its_own_fcts():
    case = h100s(16), four_layers("qwen3-30b-a3b", parallel={"ep": 16}, micro_batches=1, zero=1)
    assert predicted(*case) == every_message(*case)


def test_pieces_that_share_a_nic_end_together_however_many_messages_the_job_has(monkeypatch):
    """Each of 4 GPUs sends 3 pieces of 50 MB through one NIC. One after another, the median would end after two."""
    monkeypatch.setattr(budgets, "SLICES", 1)
    workload = {"kind": "collective", "op": "all_to_all", "size": "200 MB", "algorithm": "nccl"}
    summary = stepwire.predict({"fabric": servers("rail", 4, 1, nic=NIC), "workload": workload}).summary
    assert summary["predicted"]["flow"]["fct_s"]["p50"] == pytest.approx(3 * 50e6 / 50e9, rel=0.02)


def test_only_a_job_whose_own_messages_were_not_followed_has_an_estimate_of_them(tmp_path):
    small, large = ({"fabric": servers("rail", ranks, 1, nic=NIC), "workload": ALL_REDUCE} for ranks in (4, 1024))
    assert "job_fct_s" not in stepwire.predict(small).summary
    printed = " ".join(stepwire_cli("predict", saved(tmp_path, large)).stdout.split())
    assert "p50 23 us and p99 23 us" in printed and "This is an estimate" in printed


def test_the_packet_model_folds_a_job_that_is_beyond_its_budget(monkeypatch):
    """Eight pairs each send 64 MiB to one another, over a long haul that is as fast as all of their NICs."""
    fabric = two_sites(servers("rail", 1, 8, nic=NIC), distance="1 km", rate="3200 Gb/s", dsp_delay="0 s")
    groups = [[rank, rank + 8] for rank in range(8)]
    steps = [{"op": "all_gather", "size": "128 MiB", "groups": groups}]
    scenario = {"fabric": fabric, "workload": {"kind": "steps", "steps": steps}, "transport": "roce"}
    monkeypatch.setattr(budgets, "PACKET_HOPS", 1_000_000)
    summary = stepwire.predict(scenario, model="packet").summary
    assert (summary["ranks"], summary["folded"]["ranks"]) == (16, 2)
    delay_s = 4e-6 + 1.468 / 299_792.458
    assert summary["best"]["iteration_time_s"] == pytest.approx(64 * MIB / 50e9 + delay_s, rel=0.005)
    assert any("A folded job has fewer and longer flows" in doubt for doubt in summary["best"]["doubts"])
    with pytest.raises(stepwire.InputError, match="the packet model takes 1,000,000 packet-hops"):
        stepwire.predict(scenario | {"fold": False}, model="packet")
