"""The data plane as a whole, driven by the packet model: closed forms, ns-3's results, and what must always hold."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import stepwire
from stepwire.emulator.transports.roce import data_plane_of
from stepwire.testbed.predict.models.packet import packet_timelines_of
from stepwire.testbed.predict.solvers.solvers import solvers_for
from tests.support import ns3_cases, roce_cases
from tests.support.fabrics import all_reduce, rail, sending, sites
from tests.support.roce_cases import D, S, incast, link, long_link, on_graph, victim

NIC = {"rate": "400 Gb/s", "delay": "1 us"}
CLOS = {"kind": "leaf-spine", "leaves": 2, "gpus_per_leaf": 4, "spines": 4, "nic": NIC}
ONCE = {"warmup": 0, "iterations": 1}


def by_packets(source, **overrides):
    prediction = stepwire.predict(stepwire.load(source, overrides), model="packet")
    return prediction.summary["predicted"]["packet"] | {"flows": prediction.flows}


def across(size="20 MB", fabric=CLOS, **transport):
    """Each GPU of one leaf sends to one of the other."""
    flows = [(src, src + 4, size) for src in range(4)]
    return sending(fabric, *flows, transport={"kind": "roce", "congestion_control": "none", **transport}, **ONCE)


@pytest.mark.parametrize(("name", "form"), roce_cases.closed_forms(shrink=10).items())
def test_closed_forms(name, form):
    found = by_packets(form.scenario)
    fct_s = roce_cases.fct_of(form, [(flow.src, flow.fct_s) for flow in found["flows"]])
    assert fct_s == pytest.approx(form.fct_s, rel=form.tolerance)
    assert found["roce"]["drops"] == 0


def test_a_lone_flow_is_exact():
    assert by_packets(incast(1, 10_000))["iteration_time_s"] == pytest.approx(10_001 * S + 2 * D, abs=1e-12)


@pytest.mark.parametrize("case", ns3_cases.ns3_expected())
def test_ns3s_results(case):
    source, iterations = ns3_cases.ns3_scenarios()[case], []
    for seed in range(3):
        scenario = stepwire.load(source | {"seed": seed, "warmup": 0})
        for timeline in packet_timelines_of(scenario, solvers_for(scenario)):
            iterations.append([(flow.src, flow.size_bytes, flow.fct_s + flow.path.delay_s) for flow in timeline.flows])
    found = ns3_cases.ns3_figures(iterations)
    for figure, right_s in ns3_cases.ns3_expected()[case].items():
        assert found[figure] == pytest.approx(right_s, rel=ns3_cases.ns3_tolerance(source, figure))


@settings(max_examples=25)
@given(
    senders=st.integers(2, 12),
    mtu=st.sampled_from([256, 1002, 4096, 9000]),
    delay_us=st.sampled_from([0, 0.1, 3, 40]),
    both_ways=st.booleans(),
    control=st.sampled_from(["none", "dcqcn"]),
)
def test_pfc_drops_nothing_with_the_least_headroom_that_it_asks_for(senders, mtu, delay_us, both_ways, control):
    links = [link(f"h{host}", "s", delay=f"{delay_us} us") for host in range(senders + 1)]
    flows = [(host, senders) for host in range(senders)] + [(senders, host) for host in range(senders) if both_ways]
    source = on_graph(links, flows, 1500, mtu=f"{mtu} B", congestion_control=control, dynamic_threshold=0.002)
    needed = data_plane_of(stepwire.load(source).transport).buffers.ports[0].needed_bytes
    counts = by_packets(source, **{"transport.headroom": f"{needed} B"})["roce"]
    assert counts["pauses"] > 0
    assert (counts["drops"], counts["retransmits"]) == (0, 0)


def test_too_little_headroom_drops_and_everything_still_arrives():
    counts = by_packets(long_link(5000, 300_000, delay_s=40e-6))["roce"]
    assert min(counts["drops"], counts["retransmits"]) > 0
    assert counts["delivered"] == 1


def test_without_pfc_a_full_buffer_drops_and_nothing_pauses():
    counts = by_packets(incast(4, 600, pfc=False, switch_buffer="1 MB"))["roce"]
    assert (counts["pauses"], counts["drops"] > 0) == (0, True)


def test_dcqcn_frees_the_victim():
    def victims_s(control):
        flows = by_packets(victim(20_000, switch_buffer="4 MiB", congestion_control=control))["flows"]
        return next(flow.fct_s for flow in flows if flow.src == 0)

    assert victims_s("dcqcn") < victims_s("none") / 2


def lossy(loss, **transport):
    source = incast(1, 20_000, **transport)
    source["fabric"]["links"][1] |= {"loss": loss, "delay": "20 us"}
    return source


def test_selective_repeat_resends_what_was_lost_and_go_back_n_a_round_trip_more():
    selective, back = (by_packets(lossy("0.1%", recovery=each))["roce"] for each in ("selective", "go-back-n"))
    assert 10 <= selective["retransmits"] <= min(selective["drops"], 35)  # 20 are expected; lost ACKs cost nothing
    round_trip = 42e-6 / S
    assert 10 * round_trip < back["retransmits"] < back["drops"] * round_trip


@pytest.mark.parametrize("recovery", ["selective", "go-back-n"])
def test_the_timer_recovers_a_message_that_was_lost_whole(recovery):
    events = [{"kind": "down", "link": ["h0", "s"], "duration": "50 us"}]
    found = by_packets(incast(1, 10, recovery=recovery, timeout="300 us") | {"events": events})
    assert found["iteration_time_s"] == pytest.approx(300e-6 + 11 * S + 2 * D, rel=1e-3)
    assert (found["roce"]["timeouts"], found["roce"]["retransmits"]) == (1, 10)


def test_a_link_that_stays_cut_never_ends():
    events = [{"kind": "down", "link": ["h0", "s"]}]
    summary = stepwire.predict(incast(1, 10) | {"events": events}, model="packet").summary
    assert summary["best"] is None
    assert any("never ends" in note for note in summary["notes"])


def test_a_nic_serves_its_queue_pairs_in_turn():
    source = on_graph([link(f"h{host}", "s") for host in range(4)], [(0, 1), (0, 2), (0, 3)], 1000)
    assert [flow.fct_s for flow in by_packets(source)["flows"]] == pytest.approx([3000 * S + 2 * D] * 3, rel=1e-3)


def test_a_window_allows_so_much_in_a_round_trip():
    source = lossy("0%", window=f"{50 * 1002} B")
    assert by_packets(source)["iteration_time_s"] == pytest.approx(20_000 / 50 * (42e-6 + 2 * S), rel=0.005)


@pytest.mark.parametrize("routing", ["spray", "adaptive"])
def test_spraying_removes_ecmps_collisions_and_resends_nothing(routing):
    alone_s, collided = 20e6 * 8 / 400e9, stepwire.load(across())
    assert len({collided.fabric.route(src, src + 4)[1] for src in range(4)}) < 4
    assert by_packets(collided)["iteration_time_s"] > 2 * alone_s
    summary = stepwire.predict(across(routing=routing), model="packet").summary
    assert summary["best"]["iteration_time_s"] == pytest.approx(alone_s + 4e-6, rel=0.01)
    assert summary["bound"]["iteration_time_s"] == pytest.approx(alone_s)
    assert summary["predicted"]["packet"]["roce"]["retransmits"] == 0


def test_more_queue_pairs_collide_less():
    assert by_packets(across(queue_pairs=32))["iteration_time_s"] < 0.7 * by_packets(across())["iteration_time_s"]


def test_adaptive_routing_avoids_a_slow_path_that_spraying_waits_for():
    slow = {"events": [{"kind": "degrade", "link": ["leaf0", "spine0"], "rate": "100 Gb/s"}]}
    sprayed_s, adaptive_s = (
        by_packets(across(routing=each) | slow)["iteration_time_s"] for each in ("spray", "adaptive")
    )
    assert sprayed_s == pytest.approx(20e6 * 8 / 100e9, rel=0.03)
    assert 80e6 * 8 / 1300e9 < adaptive_s < sprayed_s / 2


def test_go_back_n_takes_spraying_for_loss():
    longer = {"events": [{"kind": "degrade", "link": ["leaf0", "spine0"], "delay": "2 us"}]}
    summary = stepwire.predict(across("1 MB", routing="spray", recovery="go-back-n") | longer, model="packet").summary
    assert summary["predicted"]["packet"]["roce"]["retransmits"] > 1000
    assert any("takes that for loss" in note for note in summary["notes"])


def test_a_shared_nic_serves_its_gpus_at_its_own_rate():
    fabric = rail(2, 2) | {"nics_per_server": 1}
    found = by_packets(sending(fabric, (0, 2, "50 MB"), (1, 3, "50 MB"), transport="roce", **ONCE))
    assert [flow.fct_s for flow in found["flows"]] == pytest.approx([100e6 * 8 / 400e9] * 2, rel=0.005)
    assert (found["roce"]["pauses"], found["roce"]["marks"]) == (0, 0)


def test_a_deadlock_is_named_and_foreseen():
    source = roce_cases.ring_of_switches()
    note = next(note for note in stepwire.predict(source, model="packet").summary["notes"] if "deadlock" in note)
    assert "s0 -> s1 -> s2 -> s3 -> s4 -> s0" in note
    assert any("may deadlock" in doubt for doubt in stepwire.predict(source).summary["best"]["doubts"])
    assert by_packets(source, **{"transport.pfc": False, "transport.recovery": "selective"})["roce"]["delivered"] == 1


def test_best_effort_resends_nothing_and_loses_what_the_links_do():
    found = by_packets(lossy("2%", kind="best-effort") | {"warmup": 1})
    assert found["roce"]["retransmits"] == 0
    assert found["roce"]["delivered"] == pytest.approx(0.98, abs=0.004)  # four standard deviations
    assert found["iteration_time_s"] == pytest.approx(20_001 * S + 21e-6, rel=1e-3)


def test_best_effort_gives_up_at_its_time_limit():
    slower = [{"kind": "degrade", "link": ["h0", "s"], "rate": "50 Gb/s"}]
    found = by_packets(incast(1, 10_000, kind="best-effort") | {"warmup": 1, "events": slower})
    limit_s = 1.25 * (10_001 * S + 2 * D) + 50e-6
    assert found["iteration_time_s"] == pytest.approx(limit_s)
    assert found["roce"]["delivered"] == pytest.approx(limit_s / (20_000 * S), rel=0.005)


@pytest.mark.parametrize(
    ("source", "doubt"),
    [
        (incast(4, 10_000), "A queue builds at s -> h4, and the model leaves out PFC's pauses."),
        (incast(4, 10_000, congestion_control="dcqcn"), "DCQCN's rate cuts"),
        (across(routing="spray"), "leaves out `routing: spray`"),
        (lossy("0%", window="bdp"), "window"),
        (lossy("1%"), "loss recovery"),
        (on_graph([link("h0", "s"), link("s", "h1")], [(0, 1), (0, 1)], 1000), "here they take turns"),
        (on_graph([link("h0", "s"), link("s", "h1")], [(0, 1), (1, 0)], 1000), "ACKs, which take about 6%"),
    ],
)
def test_the_flow_model_states_its_doubts_and_the_packet_model_settles_them(source, doubt):
    summary = stepwire.predict(source).summary
    assert doubt in " ".join(summary["predicted"]["flow"]["doubts"])
    assert summary["best"]["iteration_time_s"] == by_packets(source)["iteration_time_s"]
    assert list(summary["predicted"]) == ["alpha_beta", "flow", "packet"]


def test_a_job_that_is_too_large_for_a_quick_packet_model_keeps_its_doubt():
    best = stepwire.predict(incast(4, 10**7)).summary["best"]
    assert best["model"] == "flow"
    assert "`predict --model packet` and a run include them" in best["doubts"][0]


def test_senders_that_would_only_just_fit_if_they_kept_in_step_are_doubted():
    """Each of two hosts sends to two others. In even shares no port is overloaded."""
    source = on_graph([link(f"h{host}", "s") for host in range(4)], [(0, 2), (0, 3), (1, 2), (1, 3)], 10_000)
    assert "A queue builds" in " ".join(stepwire.predict(source, model="flow").summary["best"]["doubts"])


def test_where_nothing_is_congested_the_flow_model_has_no_doubt_and_is_right():
    source = all_reduce(rail(4), "200 MB") | {"transport": "roce"}
    best = stepwire.predict(source).summary["best"]
    assert (best["model"], best["doubts"]) == ("flow", [])
    assert best["iteration_time_s"] == pytest.approx(by_packets(source)["iteration_time_s"], rel=0.005)


def test_check_says_what_a_distance_needs():
    source = all_reduce(sites(100, rate="400 Gb/s", buffer="20 MB"), "100 MB") | {"transport": "roce"}
    (warning,) = (note for note in stepwire.predict(source).summary["choices"] if "headroom" in note)
    # 400 Gb/s with its 2% of headers, for twice 497 us.
    assert warning.startswith("Warning: PFC on site0 - site1 needs 50.8 MB of headroom")
    assert "drops packets" in warning


@pytest.mark.parametrize(
    ("transport", "message"),
    [
        ({"switch_buffer": "100 kB"}, r"transport.switch_buffer: 100 kB leaves no room .* at rail0; give 1.\d+ MB"),
        ({"ecn": {"min": "2 MB", "max": "1 MB"}}, "transport.ecn.min: 2 MB is above max, which is 1 MB; lower min"),
        ({"ecn": [{"min": "2 MB"}]}, r"transport.ecn\[0\].min: 2 MB is above max"),
        ({"ecn": {"probability": 2}}, "transport.ecn.probability: .* give 1 or less"),
        ({"mtu": "4096"}, "transport.mtu: .*no unit"),
        ({"mtu": "1 MB"}, "give 64 B to 64 KiB"),
        ({"routing": "sprey"}, 'transport.routing: .*did you mean "spray"'),
        ({"queue_pairs": 0}, "transport.queue_pairs: .* give 1 or more"),
        ({"queue_pairs": "per_flow"}, 'did you mean "per-flow"'),
        ({"pfc": False, "headroom": "1 MB"}, "only PFC uses it"),
        ({"kind": "best-effort", "recovery": "selective"}, "resends nothing"),
        ({"kind": None, "pfc": True}, "transport.pfc: .*add kind: roce"),
        ({"kind": "rdma"}, "transport.kind: .*use one of: roce, best-effort, uec, tcp"),
        ({"rto_min": "1 ms"}, "transport.rto_min: unknown key"),
        ({"trimming": True}, "transport.trimming: roce has no such key; remove it, or use kind: uec"),
        ({"kind": "uec", "pfc": True}, "transport.pfc: uec has no such key; remove it, or use kind: roce"),
        ({"kind": "uec", "queue": "1 kB"}, "transport.queue: a queue of 1 kB cannot hold one packet"),
        ({"kind": "uec", "entropy": "reps", "routing": "spray"}, "remove one of the two"),
        ({"congestion_control": "hppc"}, 'transport.congestion_control: .*did you mean "hpcc"'),
        ({"kind": "best-effort", "congestion_control": "hpcc"}, "acknowledges and resends nothing"),
        ({"congestion_control": "hpcc", "near_source_feedback": True}, "hpcc uses none"),
        ({"dcqcn": "conectx"}, 'transport.dcqcn: .*did you mean "connectx"'),
        ({"parameters": {"gain": 1}}, "transport.parameters: they are for your own class"),
    ],
)
def test_bad_settings_are_refused_with_the_fix(transport, message):
    with pytest.raises(stepwire.InputError, match=message):
        stepwire.load(all_reduce(rail(4), "1 MB") | {"transport": {"kind": "roce"} | transport})


def test_settings_that_need_each_other_are_named():
    with pytest.raises(stepwire.InputError, match="add transport: roce"):
        stepwire.predict("incast", model="packet")
    with pytest.raises(stepwire.InputError, match="warmup: best-effort takes its first time-outs from the warm-up"):
        stepwire.load("incast", {"transport": "best-effort", "warmup": 0})
    with pytest.raises(
        stepwire.InputError, match=r"cannot hold its headroom and reserve; give the link a buffer of 2.02 MB"
    ):
        stepwire.load("roce-sites", {"transport.headroom": "2 MB", "fabric.long_haul.buffer": "1 MB"})
    with pytest.raises(stepwire.InputError, match="packet-hops"):
        stepwire.predict(
            stepwire.load("incast", {"transport": "roce", "workload.steps.0.size": "9 TB"}), model="packet"
        )


def test_a_named_transport_takes_overrides_and_is_stored_whole():
    scenario = stepwire.load("incast", {"transport": "roce", "transport.routing": "spray"})
    assert (
        data_plane_of(stepwire.load(yaml.safe_load(scenario.to_yaml())).transport).config
        == data_plane_of(scenario.transport).config
    )
    assert (data_plane_of(scenario.transport).config.routing, data_plane_of(scenario.transport).config.selective) == (
        "spray",
        True,
    )


@pytest.mark.slow
@pytest.mark.parametrize("transport", [{}, {"congestion_control": "hpcc"}, {"kind": "uec", "routing": None}])
def test_plain_python_gives_the_same_packets(tmp_path, transport):
    """So a machine without a compiler gets the same results, and a stale build would show."""
    shutil.copytree(Path(stepwire.__file__).parent, tmp_path / "stepwire", ignore=shutil.ignore_patterns("*.so"))
    source = across(
        "2 MB", CLOS | {"uplink": {"loss": "1%"}, "oversubscription": 2}, routing="spray", congestion_control="dcqcn"
    )
    source["transport"] |= transport or {"ecn": {"min": "5 kB", "max": "50 kB"}}
    if "kind" in transport:
        del source["transport"]["congestion_control"]
    program = f"import json, stepwire; print(json.dumps(stepwire.predict({source!r}, model='packet').summary))"
    printed = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, check=True)
    plain, compiled = json.loads(printed.stdout), stepwire.predict(source, model="packet").summary
    assert any("not compiled" in note for note in plain["notes"])
    assert plain["predicted"] == compiled["predicted"]
    assert compiled["predicted"]["packet"]["roce"]["retransmits"] > 0
