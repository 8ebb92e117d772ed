"""Sites, transports, events and jobs on real netem, against values worked out by hand. All share one boot."""

import pytest

from tests.support.closed_forms import NIC, on_circuits, star
from tests.support.command import table
from tests.support.fabrics import DSP_S, KM_S, all_reduce, rail, sending, sites
from tests.virtual.shared_boot import carried, run_all, time_s, within_two_per_cent_above

pytestmark = pytest.mark.virtual

ONE, TWICE = (0, 2, "1 GB"), {"iterations": 2}
FINE = {"scale": {"bytes": 500}}
NEAR = sites(10, transceiver="400ZR", wavelengths=2)
CLOS = {"kind": "leaf-spine", "leaves": 2, "gpus_per_leaf": 2, "spines": 2, "nic": NIC}
NIC_LINK = {"link": ["gpu0", "rail0"], "at": "5 ms"}
SEND = sending(None, (0, 1, "1 GB"))["workload"]
OCS = on_circuits(2, None, "on-demand", 0.005)["fabric"]


def congested(transport, **long_haul):
    fabric = sites(100, rate="400 Gb/s", **long_haul)
    return sending(fabric, (0, 2, "400 MB"), (1, 3, "400 MB"), transport=transport, scale={"bytes": 100})


SCENARIOS = {
    **{f"{km} km": sending(sites(km, rate="400 Gb/s"), (0, 2, "1 B")) for km in (10, 2000)},
    "long flow": sending(sites(1000), (0, 2, "2 GB"), warmup=1),
    **{f"ring {km}": all_reduce(sites(km), "256 MB") for km in (10, 1000)},
    **{f"hierarchical {km}": all_reduce(sites(km), "256 MB", algorithm="hierarchical", chunks=2) for km in (10, 1000)},
    "uneven": all_reduce(sites(10, [rail(2), rail(1)], rate="100 Gb/s"), "100 MB", algorithm="hierarchical"),
    "circuits": all_reduce(sites(10, OCS, rate="100 Gb/s"), "1 GB", algorithm="hierarchical", chunks=1),
    **{name: congested(name, buffer="8 MB") for name in ("reno", "cubic", "bbr")},
    "dctcp": congested("dctcp", buffer="200 MB", ecn="8 MB"),
    "deep": congested("lossless"),
    "protected": sending(NEAR, ONE, events=[{"kind": "cut", "at": "5 ms", "detour": "110 km"}], **TWICE),
    "round the ring": sending(
        sites(10, rail(1), 3, "ring"), ONE, events=[{"kind": "cut", "link": [0, 2], "at": "5 ms"}]
    ),
    "cut for good": sending(NEAR, ONE, events=[{"kind": "cut", "iteration": 1, "at": "5 ms"}], **TWICE),
    "wavelength": sending(NEAR, ONE, (1, 3, "1 GB"), events=[{"kind": "lost-wavelength", "at": "10 ms"}]),
    "degraded": sending(
        rail(3), ONE, events=[{"kind": "degrade", "rate": "100 Gb/s", "duration": "40 ms", **NIC_LINK}], **TWICE
    ),
    "degraded circuit": sending(
        on_circuits(3, None, "static")["fabric"],
        ONE,
        events=[{"kind": "degrade", "rate": "200 Gb/s", "link": ["gpu0", "ocs0"]}],
    ),
    "spine down": sending(
        CLOS,
        ONE,
        (1, 3, "1 GB"),
        (2, 0, "1 GB"),
        **TWICE,
        events=[{"kind": "down", "link": ["leaf0", "spine0"], "at": "5 ms", "reroute_after": "1 ms"}],
    ),
    "loss": sending(
        rail(3), ONE, events=[{"kind": "loss", "loss": "10%", "duration": "5 ms", **NIC_LINK}], **TWICE, **FINE
    ),
    "jitter": sending(
        NEAR, (0, 2, "1 B"), events=[{"kind": "jitter", "jitter": "40 us", "iteration": 2}], iterations=8
    ),
    "slow": star(
        2,
        {"kind": "steps", "steps": [{"compute": "30 ms"}]},
        events=[
            {"kind": "slow-rank", "rank": 1, "factor": 2, "at": "20 ms", "duration": "40 ms"},
            {"kind": "slow-rank", "rank": 0, "factor": 2, "at": "1 h"},
        ],
        **TWICE,
    ),
    "background": sending(
        sites(0, rate="400 Gb/s"), ONE, background=[{"src": 1, "dst": 3, "rate": "100 Gb/s"}], **FINE
    ),
    "jobs": {
        "fabric": sites(0, rate="400 Gb/s"),
        "jobs": [
            {"name": "=<b>", "ranks": [0, 2], "workload": SEND, "repeat": 2},
            {"name": "late", "ranks": [1, 3], "workload": SEND, "start": "20.1 ms"},
        ],
    },
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    scenarios = {name: {"iterations": 1, "warmup": 0} | scenario for name, scenario in SCENARIOS.items()}
    return run_all(scenarios, tmp_path_factory.mktemp("sites"), {})


def times_s(result):
    assert result.verdict == "valid", result.summary["reasons"]
    return [float(row["iteration_time_s"]) for row in table(result.folder / "iterations.csv")]


def modelled_s(result):
    return result.summary["predicted"]["flow"]["iteration_time_s"]


def test_delay_grows_with_distance(runs):
    assert (time_s(runs["2000 km"]) - time_s(runs["10 km"])) / 1990 == pytest.approx(KM_S, rel=0.01)
    assert time_s(runs["10 km"]) == within_two_per_cent_above(10 * KM_S + DSP_S + 4e-6)


def test_one_warm_flow_fills_a_long_link_and_loses_nothing(runs):
    assert 0.97 < 16e9 / (time_s(runs["long flow"]) - 1000 * KM_S) / 400e9 <= 1
    assert (runs["long flow"].summary["drops"], runs["long flow"].summary["retransmits"]) == (0, 0)


@pytest.mark.parametrize("algorithm", ["ring", "hierarchical"])
def test_all_reduce_at_distance_matches_the_flow_model(runs, algorithm):
    near, far = runs[f"{algorithm} 10"], runs[f"{algorithm} 1000"]
    assert [time_s(near), time_s(far)] == pytest.approx([modelled_s(near), modelled_s(far)], rel=0.03)
    assert time_s(far) - time_s(near) == pytest.approx(modelled_s(far) - modelled_s(near), rel=0.1)
    crossings = {"ring": 1.5, "hierarchical": 1}[algorithm]
    assert carried(far)["site0", "site1"] == pytest.approx(crossings * 256e6, rel=0.01)


def test_sites_may_differ_or_have_circuits(runs):
    assert carried(runs["uneven"])["site1", "site0"] == pytest.approx(100e6, rel=0.01)
    assert time_s(runs["uneven"]) == pytest.approx(modelled_s(runs["uneven"]), rel=0.03)
    # One switching, half the buffer twice over circuits, and all of it over the long link.
    assert time_s(runs["circuits"]) == within_two_per_cent_above(0.005 + 2 * 0.01 + 0.08)


def test_a_deep_buffer_holds_the_excess_and_its_depth_is_recorded(runs):
    summary = runs["deep"].summary
    assert time_s(runs["deep"]) == within_two_per_cent_above(0.016 + 100 * KM_S)
    row = next(
        row for row in table(runs["deep"].folder / "links.csv") if (row["src"], row["dst"]) == ("site0", "site1")
    )
    # It fills at 50 GB/s for 8 ms and drains as fast.
    assert (int(row["peak_queue_bytes"]), int(row["mean_queue_bytes"])) == pytest.approx((400e6, 194e6), rel=0.03)
    assert summary["drops"] == 0


@pytest.mark.parametrize("name", ["reno", "cubic", "bbr"])
def test_a_shallow_buffer_drops_and_slows_each_congestion_control(runs, name):
    summary = runs[name].summary
    assert time_s(runs[name]) > 1.1 * time_s(runs["deep"])
    assert min(summary["drops"], summary["retransmits"]) > 0
    assert summary["transport"]["congestion_control"] == name
    assert "flow model leaves out loss recovery" in runs[name].report.read_text()
    assert f"TCP ({name}), not RoCE" in summary["notes"][-1]


def test_dctcp_heeds_marks_and_drops_nothing(runs):
    rows = table(runs["dctcp"].folder / "links.csv")
    assert 8e6 < max(int(row["peak_queue_bytes"]) for row in rows if row["tier"] == "long-haul") < 100e6
    assert (runs["dctcp"].verdict, runs["dctcp"].summary["drops"]) == ("valid", 0)


def test_a_protected_cut_shows_in_the_tail_and_leaves_a_longer_path(runs):
    summary, (hit, after) = runs["protected"].summary, times_s(runs["protected"])
    assert summary["fct_s"]["max"] == pytest.approx(hit, rel=1e-3)
    assert hit > 0.055 + 0.015
    assert after == within_two_per_cent_above(0.02 + 110 * KM_S)
    cut, detour = summary["events"]
    assert (cut["start_s"], cut["end_s"], detour["start_s"], detour["end_s"]) == (
        *map(pytest.approx, (0.005, 0.055, 0.055)),
        None,
    )


def test_traffic_goes_round_a_cut_ring_and_a_dead_spine(runs):
    assert time_s(runs["round the ring"]) > 0.07
    assert carried(runs["round the ring"])["site1", "site2"] == pytest.approx(0.75e9, rel=0.05)
    # Both flows out of leaf0 then share one uplink, and gpu2 sends once it has received.
    assert times_s(runs["spine down"])[1] >= 0.04 + 0.02


def test_a_cut_with_no_other_path_ends_the_run_and_names_the_link(runs):
    summary = runs["cut for good"].summary
    assert (summary["verdict"], summary["iterations"]) == ("failed", 1)
    assert "the link site0 -> site1 is cut; rank 2 waits for rank 0" in summary["reasons"][0]


@pytest.mark.parametrize(
    ("name", "right_s"),
    [
        ("wavelength", [0.01 + 0.02]),
        ("degraded", [0.005 + 0.04 + 0.005, 0.02]),
        ("degraded circuit", [0.04]),
        ("slow", [0.02 + 0.02, 0.02 + 0.02]),
        ("background", [0.02 * 500 / 400]),  # it takes its share of the queue while the message joins it
    ],
)
def test_events_take_the_time_worked_out_by_hand(runs, name, right_s):
    assert times_s(runs[name]) == [within_two_per_cent_above(each) for each in right_s]
    assert runs[name].summary["drops"] == 0


def test_a_burst_of_loss_or_jitter_comes_and_goes(runs):
    hit, after = times_s(runs["loss"])
    assert hit > 1.01 * after > 0.02
    drops = {row["src"]: int(row["drops"]) for row in table(runs["loss"].folder / "links.csv") if row["drops"] != "0"}
    # 5 ms is 345 frames, and as many ACKs. A tenth of each is 34.5, with a deviation of 5.6. ACKs are not sent again.
    assert drops == pytest.approx({"gpu0": 34.5, "rail0": 34.5}, abs=4 * 5.6)  # netem draws anew in each run
    assert drops["gpu0"] <= runs["loss"].summary["retransmits"] < sum(drops.values())
    steady, again, *jittered = times_s(runs["jitter"])
    assert again == pytest.approx(steady, rel=0.01)
    assert 10e-6 < max(jittered) - min(jittered) <= 80e-6


def test_an_event_that_never_came_is_pointed_out(runs):
    assert 'ended before this was due: "rank 0 computes' in runs["slow"].summary["notes"][-1]


def test_a_background_flow_has_results_of_its_own(runs):
    (flow,) = runs["background"].summary["background"]
    assert flow["sent_bytes"] == pytest.approx(100e9 / 8 * 0.025, rel=0.02)
    assert flow["delivered_bytes"] == pytest.approx(100e9 / 8 * 0.02, rel=0.02)
    assert flow["mean_delay_s"] == pytest.approx(0.0025, rel=0.05)  # the queue grows evenly to 5 ms


def test_each_job_has_results_of_its_own(runs):
    rows = table(runs["jobs"].folder / "jobs.csv")
    assert [row["job"] for row in rows] == ["'=<b>", "'=<b>", "late"]
    assert [float(row["iteration_time_s"]) for row in rows] == pytest.approx([0.02, 0.04, 0.04], rel=0.02)
    jobs = runs["jobs"].summary["jobs"]
    assert [(job["iterations"], job["fct_s"]["count"], job["compute_time_s"]) for job in jobs.values()] == [
        (2, 2, 0),
        (1, 1, 0),
    ]
    assert "=&lt;b&gt;: median iteration time" in runs["jobs"].report.read_text()
