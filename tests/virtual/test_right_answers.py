"""Runs of cases whose results, verdicts or pages can go wrong although model and run agree."""

import re
import shutil

import pytest

import stepwire
from stepwire.emulator.engines import kernel
from stepwire.monitoring.analysis.activities import Activities
from stepwire.monitoring.analysis.iteration_records import each_iteration
from stepwire.monitoring.run_folder.reader import Run
from stepwire.provenance import code_digest
from tests.support.closed_forms import GIB, MIB, collective, star
from tests.support.command import visible_text
from tests.support.expert_cases import on_circuits
from tests.support.fabrics import sites
from tests.support.profiles import closed_form
from tests.support.real_gpus import call, job, servers
from tests.virtual.shared_boot import run_all, time_s, within_two_per_cent_above
from tests.workloads.test_experts import SMALL
from tests.workloads.test_stack_defaults import megatrons_1f1b_s, slow_pipeline

pytestmark = pytest.mark.virtual
NIC = {"rate": "100 Gb/s", "delay": "1 us"}
ONCE = {"iterations": 1, "warmup": 0}
PIPELINE = slow_pipeline(3, 3, stack="megatron") | ONCE
ROTOR = {
    "fabric": {
        "kind": "ocs",
        "servers": 4,
        "gpus_per_server": 1,
        "nic": NIC,
        "ocs": {"switch_time": "100 us", "policy": "rotor"},
    },
    "workload": {"kind": "collective", "op": "all_to_all", "size": "40 MB", "algorithm": "direct"},
} | ONCE
SMALL_MOE = SMALL | {"num_hidden_layers": 4, "hidden_size": 4096}
TWO_SITES_OF_TWO = ONCE | {"nccl": "tuned"}
TWO_SITES_OF_TWO |= job(sites(400, servers(2, 1), rate="100 Gb/s"), SMALL_MOE, parallel={"pp": 4}, micro_batches=4)
TWO_SITES_OF_TWO["workload"]["schedule"] = "zero-bubble"
EXPERTS = ONCE | job(on_circuits(4, "provisioned", "100 us", each=2), SMALL_MOE, parallel={"pp": 2, "ep": 4})
EXPERTS["workload"] |= {"micro_batches": 4, "schedule": "dualpipe", "dispatch": "deepep", "skew": [2, 1, 1, 1]}
EXPERTS["workload"] |= {"model": SMALL_MOE | {"num_hidden_layers": 2}, "buckets": 1}
UNEQUAL = [{"a": f"g{n}", "b": "s", "rate": f"{100 + n % 2 * 100} Gb/s", "delay": "1 us"} for n in range(4)]
SCENARIOS = {
    "blocking": PIPELINE,
    "blocking on circuits": PIPELINE | {"fabric": PIPELINE["fabric"] | {"kind": "ocs", "ocs": {"switch_time": "0 s"}}},
    "tuned zero-bubble": TWO_SITES_OF_TWO,
    "deepep on circuits": EXPERTS,
    "slow rotor": ROTOR | {"events": [{"kind": "degrade", "link": ["gpu0", "ocs0"], "at": "1 ms", "rate": "25 Gb/s"}]},
    "long rotor": ROTOR | {"events": [{"kind": "degrade", "link": ["gpu0", "ocs0"], "delay": "100 us"}]},
    "unequal gloo": {
        "fabric": {"kind": "graph", "gpus": ["g0", "g1", "g2", "g3"], "switches": ["s"], "links": UNEQUAL},
        "workload": {"kind": "collective", "op": "all_reduce", "size": "120 MB", "algorithm": "gloo"},
    }
    | ONCE,
    "straggler": star(20, {"kind": "steps", "steps": [{"compute": "1 ms"}]}, **ONCE)
    | {"events": [{"kind": "slow-rank", "rank": 5, "factor": 3}]},
    "lossy": {
        "fabric": {"kind": "leaf-spine", "leaves": 2, "gpus_per_leaf": 5, "spines": 1, "nic": NIC | {"loss": "2%"}}
        | {"uplink": {"rate": "100 Gb/s"}},
        "workload": {"kind": "collective", "op": "all_to_all", "size": "16 MB", "algorithm": "direct"},
        "scale": {"bytes": 16},
    }
    | ONCE,
    "folded": call(servers(16, 2, kind="clos", radix=8), algorithm="ring") | ONCE | {"fold": True},
    "cut": stepwire.load("fibre-cut"),
    "cut circuit": {
        "fabric": servers(2, 1) | {"kind": "ocs", "ocs": {"switch_time": "1 ms", "policy": "static"}},
        "workload": {"kind": "steps", "steps": [{"op": "send", "src": 0, "dst": 1, "size": "500 MB"}]},
        "events": [{"kind": "down", "link": ["gpu0", "ocs0"], "at": "2 ms", "duration": "2 ms"}],
    }
    | ONCE,
    "three": collective("all_reduce", 2, MIB, iterations=3).scenario,
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    profiles = tmp_path_factory.mktemp("profiles")
    replays = {
        "profile": closed_form("overlap, slower", profiles)[0] | ONCE,
        "profile as recorded": closed_form("a straggler", profiles, collectives="recorded")[0] | ONCE,
    }
    return run_all(SCENARIOS | replays, tmp_path_factory.mktemp("right"), {})


def test_a_profile_replays_over_packets_and_can_be_compared_with_its_run(runs):
    assert time_s(runs["profile"]) == within_two_per_cent_above(0.054)
    assert time_s(runs["profile as recorded"]) == pytest.approx(0.019, rel=0.01)
    trace = stepwire.load(runs["profile"].folder / "scenario.yaml").settings.workload.trace
    compared = stepwire.compare(runs["profile"], trace).summary
    assert compared["whole"]["predicted_s"] == pytest.approx(0.024)
    assert [each["predicted_s"] for each in compared["collectives"]] == pytest.approx([0.003] * 4)


def text_of(result):
    return visible_text(result.report)


def test_blocking_sends_take_as_long_as_megatrons_schedule(runs):
    assert time_s(runs["blocking"]) == within_two_per_cent_above(megatrons_1f1b_s(3, 3, 0.03, 0.06, 0.01))
    assert runs["blocking"].summary["fct_s"]["count"] == 2 * 2 * 3


@pytest.mark.parametrize(
    "name",
    ["blocking on circuits", "tuned zero-bubble", "deepep on circuits", "slow rotor", "long rotor", "unequal gloo"],
)
def test_the_run_is_valid_and_near_a_prediction_that_needs_no_doubt(runs, name):
    best = runs[name].summary["best"]
    assert time_s(runs[name]) == pytest.approx(best["iteration_time_s"], rel=0.03)
    assert not any("rotor" in doubt or "segments" in doubt for doubt in best["doubts"])


def test_a_run_records_its_code_and_its_guests_kernel(runs):
    versions = Run(runs["three"].folder).manifest.versions
    assert (versions["stepwire's code"], versions["guest kernel"]) == (code_digest(), kernel.cached().name)


def test_the_timeline_has_every_rank_and_starts_with_the_slowest(runs):
    assert Activities(each_iteration(Run(runs["straggler"].folder))[0]).rank_order() == [5, *range(5), *range(6, 20)]


def test_the_busiest_links_are_listed_although_others_drop(runs):
    assert re.search(
        r"The busiest links, and those that dropped most.*? drops in all (leaf\d → spine0|spine0 → leaf)",
        text_of(runs["lossy"]),
    )


def test_a_folded_run_has_the_whole_jobs_tiers_and_rates(runs):
    """Every rank sends 31/16 GiB. Of a leaf's four ranks, one sends to the next leaf, over one of 64 uplink hops."""
    result = runs["folded"]
    ring_s = 31 / 16 * 8 * GIB / 388e9
    levels = result.summary["utilisation"]["levels"]
    assert set(levels) == {"server", "leaf", "spine"}
    assert levels["spine"] == pytest.approx(8 * 2 / 64 * ring_s / time_s(result), rel=1e-3)
    assert set(re.findall(r"% uplink ([\d.]+ Gb/s)", text_of(result))) == {"388 Gb/s"}


def test_the_page_says_how_much_of_the_time_no_packet_measured(runs):
    """Three micro-batches pass three stages in five turns of 90 ms."""
    assert re.search(r"Of the iteration, 450 ms \(8\d%\) is waits of a computed length", text_of(runs["blocking"]))


def test_a_cut_gives_its_detours_margin_and_what_later_iterations_lose(runs):
    assert re.search(
        r"with 1\.\d\d dB beyond the margin.*Later iterations took .* still 1\d% longer", text_of(runs["cut"])
    )


def test_an_iteration_that_the_other_run_never_finished_has_no_row(runs, tmp_path):
    whole = runs["three"].folder
    shutil.copytree(whole, tmp_path / "stopped")
    records = (whole / "records.jsonl").read_text()
    (tmp_path / "stopped/records.jsonl").write_text(records[: records.index('{"type": "Iteration", "iteration": 2')])
    names = [row["name"] for row in stepwire.compare(whole, tmp_path / "stopped")]
    assert [name for name in names if name[-1].isdecimal() and "iteration" in name] == ["iteration 0", "iteration 1"]


def test_a_stopped_list_of_sizes_keeps_its_finished_ones(tmp_path):
    def stop(stage, _share):
        if stage.startswith("size 2"):
            raise KeyboardInterrupt

    scenario = star(2, {"kind": "collective", "op": "all_reduce", "size": ["1 MB", "2 MB", "3 MB"]}, **ONCE)
    with pytest.raises(KeyboardInterrupt):
        stepwire.run(scenario, engine="virtual", out=tmp_path, progress=stop)
    assert "interrupted, 1 of 3 sizes" in (tmp_path / "report.html").read_text()
    assert len((tmp_path / "sizes.csv").read_text().splitlines()) == 2


def test_a_circuit_that_was_cut_carries_traffic_again_after_nccls_time_out(runs):
    """The time-out is 4.096 us times 2 ** 20. Beside that, 500 MB take 10 ms."""
    summary = runs["cut circuit"].summary
    assert summary["verdict"] == "valid"
    assert summary["iteration_time_s"]["median"] == pytest.approx(4.096e-6 * 2**20, rel=0.07)
