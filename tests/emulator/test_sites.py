"""Sites, dimensions, events and jobs, as built and as predicted. The right values are worked out by hand."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

import stepwire
from tests.support.closed_forms import NIC, on_circuits, star
from tests.support.fabrics import DSP_S, KM_S, all_reduce, dims, rail, sending, sites

KINDS = {
    "rail": rail(2, 2),
    "rail with spines": rail(2, 2) | {"spines": 2},
    "leaf-spine": {"kind": "leaf-spine", "leaves": 2, "gpus_per_leaf": 2, "spines": 1, "nic": NIC},
    "graph": {
        "kind": "graph",
        "gpus": list("abcd"),
        "switches": ["s"],
        "links": [{"a": g, "b": "s", **NIC} for g in "abcd"],
    },
    "torus": dims((2, "ring", 400, 100), (2, "ring", 400, 100)),
    "dims": dims((2, "full", 400, 100), (2, "switch", 400, 100)),
    "ocs": on_circuits(4, None, "on-demand")["fabric"],
}


def fabric_of(settings, **more):
    return stepwire.load(all_reduce(settings, "1 GB") | more).fabric


def nodes(fabric, src, dst):
    route = fabric.route(src, dst)
    assert [fabric.ends(hop)[0] for hop in route] == [src] + [fabric.ends(hop)[1] for hop in route[:-1]]
    return [fabric.names[src]] + [fabric.names[fabric.ends(hop)[1]] for hop in route]


def flow_model(scenario):
    return stepwire.predict(scenario).summary["predicted"]["flow"]


@pytest.mark.parametrize("kind", KINDS)
def test_any_kind_of_fabric_can_be_a_site(kind):
    fabric = fabric_of(sites(100, KINDS[kind], 3))
    for src, dst in ((a, b) for a in range(12) for b in range(12) if a != b):
        path, (near, far) = nodes(fabric, src, dst), (src // 4, dst // 4)
        crossed = [f"site{n}" for n in (range(near, far + 1) if near < far else range(near, far - 1, -1))]
        assert path[-1] == f"gpu{dst}"
        assert [name for name in path if name[4:].isdecimal() and name[0] == "s"] == crossed * (near != far)
    time_s = flow_model(sending(sites(100, KINDS[kind], rate="100 Gb/s"), (1, 6, "1 GB")))["iteration_time_s"]
    assert time_s == pytest.approx(0.08 + 100 * KM_S, rel=1e-3)


def test_topologies_join_sites_with_a_distance_for_each_link():
    def delay_km(topology, distances, src, dst):
        fabric = fabric_of(sites(distances, rail(1), 4, topology, dsp_delay="0 s") | {"gateway_delay": "0 s"})
        return round(sum(fabric.properties(hop).delay_s for hop in fabric.route(src, dst)[1:-1]) / KM_S)

    assert delay_km("line", [10, 20, 40], 3, 0) == 70
    assert [delay_km("ring", [10, 20, 40, 80], 0, dst) for dst in (1, 2, 3)] == [10, 30, 80]
    assert [delay_km("mesh", [1, 2, 4, 8, 16, 32], 3, dst) for dst in (0, 1, 2)] == [4, 16, 32]


def test_wavelengths_are_one_trunk_or_are_shared_by_hash():
    long_haul = {"transceiver": "400ZR", "wavelengths": 4}
    trunk, hashed = (fabric_of(sites(80, rail(8), balance=each, **long_haul)) for each in ("trunk", "hash"))
    assert [link.properties.rate_bps for link in trunk.links if link.tier == "long-haul"] == [1600e9]
    assert [link.properties.rate_bps for link in hashed.links if link.tier == "long-haul"] == [400e9] * 4
    used = Counter(hashed.route(src, dst)[2] for src in range(8) for dst in range(8, 16))
    assert len(used) == 4
    assert min(used.values()) >= 6  # 64 flows on 4: three standard deviations below 16


@given(
    st.lists(st.tuples(st.integers(2, 5), st.sampled_from(["ring", "switch", "full"])), min_size=1, max_size=3),
    st.data(),
)
def test_routes_in_dims_are_shortest_and_the_first_dimension_changes_fastest(rows, data):
    fabric = fabric_of(dims(*((size, shape, 400, 100) for size, shape in rows)))
    src, dst = data.draw(st.lists(st.integers(0, fabric.gpus - 1), min_size=2, max_size=2, unique=True))
    tiers, a, b = [], src, dst
    for number, (size, shape) in enumerate(rows, 1):
        apart = min((a - b) % size, (b - a) % size)
        tiers += [f"dim{number}"] * {"ring": apart, "switch": 2 * bool(apart), "full": bool(apart)}[shape]
        a, b = a // size, b // size
    assert nodes(fabric, src, dst)[-1] == f"gpu{dst}"
    assert [fabric.links[hop >> 1].tier for hop in fabric.route(src, dst)] == tiers


def test_a_far_message_meets_local_traffic_when_it_arrives_and_not_when_it_leaves():
    # Each takes 2 ms alone. The far one reaches gpu3's link at 4.9 ms, long after the local one has gone.
    scenario = sending(sites(1000), (0, 3, "100 MB"), (2, 3, "100 MB"))
    fcts_s = {flow.src: flow.fct_s for flow in stepwire.predict(scenario).flows}
    assert fcts_s == pytest.approx({0: 0.002 + 1000 * KM_S + DSP_S + 4e-6, 2: 0.002 + 2e-6}, rel=1e-4)


def test_both_models_share_a_long_link_between_senders():
    step = {"op": "all_gather", "size": "2 GB", "groups": [[0, 2], [1, 3]]}
    scenario = {"fabric": sites(0, rate="100 Gb/s"), "workload": {"kind": "steps", "steps": [step]}}
    models = stepwire.predict(scenario).summary["predicted"].values()
    assert [model["iteration_time_s"] for model in models] == pytest.approx([0.16] * 2, rel=1e-3)


ONE_SITE = rail(4)
TWO_SITES = sites(0, transceiver="400ZR", wavelengths=2)
NIC_LINK = {"link": ["gpu0", "rail0"], "at": "5 ms"}


@pytest.mark.parametrize(
    ("fabric", "event", "times_ms"),
    [
        (ONE_SITE, {"kind": "degrade", "rate": "100 Gb/s", **NIC_LINK}, [5 + 15 * 4, 80]),
        (ONE_SITE, {"kind": "degrade", "rate": "200 Gb/s", "duration": "10 ms", **NIC_LINK}, [25, 20]),
        (ONE_SITE, {"kind": "degrade", "delay": "3 ms", "iteration": 1, **NIC_LINK}, [20, 23]),
        (ONE_SITE, {"kind": "down", "duration": "7 ms", **NIC_LINK}, [27, 20]),
        (ONE_SITE, {"kind": "down", **NIC_LINK, "at": "25 ms", "duration": "7 ms"}, [20, 27]),
        (TWO_SITES, {"kind": "cut", "at": "5 ms", "detour": "100 km"}, [70.49, 20.49]),
        (TWO_SITES, {"kind": "degrade", "rate": "100 Gb/s", "at": "5 ms", "duration": "40 ms"}, [50, 20]),
        (sites(0, rate="400 Gb/s", wavelengths=4), {"kind": "lost-wavelength", "wavelengths": 2}, [40, 40]),
        (sites(0, rail(1), 3, "ring"), {"kind": "cut", "link": [0, 2], "at": "5 ms"}, [70, 20]),
    ],
)
def test_the_flow_model_follows_events(fabric, event, times_ms):
    predicted = flow_model(sending(fabric, (0, 2, "1 GB"), events=[event], iterations=2))
    assert [1e3 * each for each in predicted["iteration_times_s"]] == pytest.approx(times_ms, rel=2e-3)
    assert ("loss recovery" in predicted.get("leaves_out", ())) == (event["kind"] in ("down", "cut"))


@pytest.mark.parametrize(
    ("algorithm", "km", "marked"), [("ring", 400, True), ("ring", 1, False), ("hierarchical", 400, False)]
)
def test_alpha_beta_is_marked_where_it_charges_every_step_for_the_long_haul(algorithm, km, marked):
    workload = {"kind": "collective", "op": "all_reduce", "size": "1 GB", "algorithm": algorithm}
    predicted = stepwire.predict({"fabric": sites(km), "workload": workload}).summary["predicted"]
    assert ("leaves_out" in predicted["alpha_beta"]) == marked
    assert (predicted["alpha_beta"]["iteration_time_s"] > 1.05 * predicted["flow"]["iteration_time_s"]) == marked


def test_a_slow_rank_holds_up_the_rest():
    steps = [{"compute": "30 ms"}, {"op": "all_reduce", "size": "4 B"}]
    event = {"kind": "slow-rank", "rank": 2, "factor": 3, "at": "10 ms", "duration": "30 ms"}
    predicted = stepwire.predict(star(4, {"kind": "steps", "steps": steps}, events=[event])).summary["predicted"]
    assert predicted["flow"]["iteration_times_s"] == pytest.approx([0.05, 0.03, 0.03], rel=1e-3)
    assert predicted["alpha_beta"]["leaves_out"] == ["timed events"]


@pytest.mark.parametrize(
    "fabric", [TWO_SITES, sites(0, on_circuits(2, None, "rotor")["fabric"])], ids=["rail", "rotor"]
)
def test_a_cut_with_no_other_path_has_no_prediction(fabric):
    summary = stepwire.predict(sending(fabric, (0, 2, "1 GB"), events=[{"kind": "cut", "iteration": 1}])).summary
    assert list(summary["predicted"]) == ["alpha_beta"]
    assert "iteration 1 never ends" in summary["best"]["doubts"][0]


def test_jobs_have_their_own_predictions():
    send = sending(None, (0, 1, "1 GB"))["workload"]
    jobs = [{"name": "a", "ranks": [0, 2], "workload": send, "repeat": 2}, {"ranks": [1, 3], "workload": send}]
    predicted = flow_model({"fabric": sites(0, rate="400 Gb/s"), "jobs": jobs})
    # They share the link for 40 ms. Then "a" has it alone for its second iteration.
    times_s = {name: job["iteration_time_s"] for name, job in predicted["jobs"].items()}
    assert times_s == pytest.approx({"a": (0.04 + 0.02) / 2, "job 1": 0.04}, rel=1e-3)


JOB = {"ranks": "0-1", "workload": all_reduce(None, "1 GB")["workload"]}


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"events": [{"kind": "cutt"}]}, r'events\[0\].kind: "cutt" is not a kind of event; did you mean "cut"'),
        ({"events": [{"at": "1 s"}]}, r"events\[0\].kind: missing"),
        ({"events": [{"kind": "cut", "link": ["site0", "sit1"]}]}, r'link\[1\].*did you mean "site1"'),
        ({"events": [{"kind": "down", "link": ["gpu0", "gpu1"]}]}, "no link joins gpu0 and gpu1.*site0_rail0"),
        ({"events": [{"kind": "cut", "link": ["gpu0", "site0_rail0"]}]}, "only to a link between sites"),
        ({"events": [{"kind": "cut", "detour": "500 km"}]}, r"events\[0\].detour: 400ZR does not close at 500 km"),
        ({"events": [{"kind": "cut", "iteration": 3}]}, "never gets there; use 0 to 2"),
        ({"events": [{"kind": "lost-wavelength"}] * 2}, r"events\[1\].wavelengths: this leaves none"),
        ({"events": [{"kind": "slow-rank", "rank": 1, "factor": 2}]}, "computes nothing"),
        ({"events": [{"kind": "jitter", "jitter": "1 s"}]}, "no larger than the delay"),
        ({"background": [{"src": 0, "dst": 2, "rate": "400 Gb/s"}]}, "would fill gpu0 -> site0_rail0"),
        ({"background": [{"src": 0, "dst": 9, "rate": "1 Gb/s"}]}, r"background\[0\].dst: there is no rank 9"),
        ({"transport": "dctcp"}, "give the congested links ecn"),
        ({"transport": "rocee"}, 'not a choice here; did you mean "roce"'),
        ({"transport": "lossless", "fabric": sites(1, buffer="1 MB")}, "cannot react"),
        ({"fabric": sites(1, buffer="1 MB", ecn="2 MB")}, "would drop before it marks"),
        ({"fabric": sites(1, [rail(1), KINDS["ocs"]])}, "must all be alike"),
        ({"fabric": sites(1, [rail(1), rail(2, 2) | {"scale_up": None}])}, r"each_site\[1\].gpus_per_server"),
        ({"fabric": sites(1, {**KINDS["graph"], "gateway": "t"})}, 'site.gateway: "t" is not among'),
        ({"jobs": [JOB]}, "move this one into a job"),
        ({"workload": None, "jobs": [JOB, JOB]}, r'jobs\[1\].ranks: rank 0 is already in "job 0"'),
        ({"workload": None, "jobs": [JOB | {"ranks": [0]}]}, r"jobs\[0\].workload.op: a collective needs two"),
    ],
)
def test_mistakes_are_named_with_their_place(more, message):
    with pytest.raises(stepwire.InputError, match=message):
        stepwire.load(all_reduce(TWO_SITES, "1 GB") | more)
