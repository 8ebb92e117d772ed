"""Ultra Ethernet, HPCC, TIMELY, ConnectX's DCQCN and near-source feedback, by the packet model."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stepwire
from stepwire.emulator.roce.data_plane import DataPlane
from stepwire.emulator.transports.roce import data_plane_of
from tests.support.fabrics import all_reduce, rail, sending, sites
from tests.support.roce_cases import incast, link, on_graph
from tests.support.transport_forms import transport_forms
from tests.support.uec_cases import CASES, WIRE, leaves_and_spines, uec_errors, uec_scenario
from tests.testbed.test_packet_model import ONCE, by_packets

US = 10**6
FORMS = transport_forms(shrink=4)


def fcts_s(found):
    return [flow.fct_s for flow in found["flows"]]


def design_of(source, **overrides):
    return data_plane_of(stepwire.load(source, overrides).transport)


@pytest.mark.parametrize("name", FORMS)
def test_closed_forms(name):
    form = FORMS[name]
    found = by_packets(form.scenario)
    assert form.figure(fcts_s(found), found["roce"]) == pytest.approx(form.right, rel=0.02)


@pytest.mark.parametrize("case", [case for case in CASES if case != "permutation-128"])
def test_the_consortiums_results(case):
    row = CASES[case]
    found = by_packets(uec_scenario(row))
    errors = uec_errors(row, fcts_s(found))
    assert abs(errors["mean"]) < 0.05 and abs(errors["longest"]) < 0.10
    if case.startswith("incast"):
        assert found["roce"]["retransmits"] == pytest.approx(row["repeats"], rel=0.1)


@pytest.mark.parametrize(("trimming", "packets"), [(True, 29), (False, 145)])
def test_queues_and_marks_follow_the_longest_round_trip(trimming, packets):
    """Four links of 1 us at 100 Gb/s: 9.352 us, which is 28.1 packets."""
    design = design_of(uec_scenario(CASES["lone"], trimming=trimming))
    assert design.round_trips.overall_s == pytest.approx(9.35168e-6)
    port = design.buffers.ports[0]
    assert (port.own_bytes, port.ecn.min_bytes, port.ecn.max_bytes) == (packets * WIRE, 6 * WIRE, 24 * WIRE)


@pytest.mark.parametrize(("rule", "local_us"), [("site", 4.2), ("path", 4.2), ("network", 1002.8)])
def test_a_long_link_scales_only_the_pairs_that_cross_it(rule, local_us):
    source = all_reduce(sites(100), "1 MB") | {"transport": {"kind": "uec", "base_round_trip": rule}}
    router = DataPlane(design_of(source)).router
    local, far = (router.paths((0, dst, 0), 0).connection(0) for dst in (1, 2))
    assert local.base_round_trip_ps == pytest.approx(local_us * US, rel=0.01)
    assert far.base_round_trip_ps == pytest.approx(1002.8 * US, rel=0.01)


@settings(max_examples=25)
@given(
    senders=st.integers(1, 7),
    size=st.sampled_from([1, 4097, 300_000]),
    queue=st.sampled_from([4200, 20_000, 200_000]),
    trimming=st.booleans(),
    loss=st.sampled_from(["0%", "3%"]),
    entropy=st.sampled_from(["mixed", "oblivious", "bitmap", "reps"]),
    control=st.sampled_from(["nscc", "nscc", "none", "dcqcn", "timely"]),
)
def test_everything_arrives_and_each_trim_is_resent_once(senders, size, queue, trimming, loss, entropy, control):
    fabric = leaves_and_spines(4, 2, 2)
    fabric["links"][-1]["loss"] = loss
    transport = {"kind": "uec", "queue": f"{queue} B", "trimming": trimming, "entropy": entropy}
    flows = [(src, 0, f"{size} B") for src in range(8 - senders, 8)] * 2
    found = by_packets(sending(fabric, *flows, transport=transport | {"congestion_control": control}, **ONCE))
    counts = found["roce"]
    assert min(fcts_s(found)) > 8 * size / 100e9
    assert found["iteration_time_s"] > 2 * senders * 8 * size / 100e9
    assert trimming or not counts["trims"]
    if not counts["timeouts"]:
        assert counts["retransmits"] == counts["trims"]


def test_senders_that_learn_keep_off_a_dead_spine():
    """A quarter of the entropies lead to it. An oblivious sender goes on using them."""
    events = [{"kind": "down", "link": ["leaf1", "spine0"]}]
    timeouts = {
        entropy: by_packets(uec_scenario(CASES["lone"], entropy=entropy) | {"events": events})["roce"]["timeouts"]
        for entropy in ("oblivious", "bitmap", "reps", "mixed")
    }
    assert timeouts.pop("oblivious") > 3 * max(timeouts.values()) > 0


def test_hpccs_stamps_cost_their_bytes_and_it_keeps_the_queue_short():
    found = by_packets(incast(1, 50_000, congestion_control="hpcc", hpcc={"target": 1}))
    assert found["iteration_time_s"] == pytest.approx(50_000 * (1050 + 42) * 8 / 100e9, rel=0.002)
    crowded = by_packets(incast(16, 2000, congestion_control="hpcc"))["roce"]
    assert crowded["peak_queue_bytes"] < 16 * 54 * 1092  # first windows: 4.2 us of payload is 53 packets
    assert (crowded["pauses"], crowded["marks"]) == (0, 0)


def test_timely_falls_to_its_least_rate_beyond_51_km():
    def last_megabyte_s(delay):
        links = [link("h0", "s", delay=delay), link("s", "h1")]
        sources = (on_graph(links, [(0, 1)], packets, congestion_control="timely") for packets in (60_000, 61_000))
        shorter_s, longer_s = (by_packets(source)["iteration_time_s"] for source in sources)
        return longer_s - shorter_s

    assert last_megabyte_s("20 us") == pytest.approx(1000 * 1058 * 8 / 100e9, rel=0.01)
    assert last_megabyte_s("500 us") == pytest.approx(1000 * 1058 * 8 / 1e9, rel=0.01)


def test_real_gpus_get_connectxs_dcqcn_and_a_mapping_keeps_its_meaning():
    def dcqcn_of(fabric, **overrides):
        return design_of(all_reduce(fabric, "1 MB") | {"transport": "roce"}, **overrides).config.dcqcn

    real = rail(2) | {"gpu": "h100"}
    assert (dcqcn_of(rail(2)).like, dcqcn_of(real).like) == ("ns-3", "connectx")
    assert dcqcn_of(real, **{"transport.dcqcn.gain": 0.5}).additive_bps == 20e6
    changed = dcqcn_of(rail(2), **{"transport.dcqcn": "connectx", "transport.dcqcn.gain": 0.5})
    assert (changed.gain, changed.at_line_rate(changed.additive_bps, 400e9)) == (0.5, 5e6)


def test_the_gateway_cannot_answer_for_congestion_in_the_far_site():
    source = sending(sites(80, rate="800 Gb/s"), (0, 2, "100 MB"), (1, 2, "100 MB"), transport="roce", **ONCE)
    plain = by_packets(source)
    assert plain["roce"]["cnps"] > 0
    assert by_packets(source, **{"transport.near_source_feedback": True}) == plain
