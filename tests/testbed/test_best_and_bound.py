"""The best prediction, its doubts and the physical bound. Expected times are worked out by hand."""

import json
import re

import pytest

import stepwire
from stepwire.notices import notes_in
from stepwire.testbed.predict.solvers import bound
from stepwire.testbed.run.scaling import capacity
from stepwire.testbed.run.scaling.scale import choose_scale
from stepwire.testbed.scenario import budgets
from tests.support.closed_forms import NIC, collective, star
from tests.support.command import stepwire_cli, table, visible_text
from tests.support.fabrics import DSP_S, KM_S

SLOW_NIC = NIC | {"rate": "100 Gb/s"}
PAIR = {"kind": "rail", "servers": 2, "gpus_per_server": 1, "nic": NIC}
TWO_SITES = {"kind": "sites", "sites": 2, "site": PAIR, "long_haul": {"distance": "100 km", "rate": "100 Gb/s"}}
LEAF_SPINE = {"kind": "leaf-spine", "leaves": 2, "gpus_per_leaf": 2, "spines": 2, "oversubscription": 2, "nic": NIC}
ALL_TO_ALL = {"kind": "collective", "op": "all_to_all", "size": "100 MB"}
ALL_REDUCE = {"op": "all_reduce", "size": "1 GB"}


def steps(*listed):
    return {"kind": "steps", "steps": list(listed)}


def flows(*listed):
    return {"kind": "flows", "flows": [{"src": src, "dst": dst, "size": size} for src, dst, size in listed]}


def predicted(fabric, workload, model=None, **more):
    return stepwire.predict({"fabric": fabric, "workload": workload, **more}, model=model).summary


def said(sentences, words):
    return any(words in sentence for sentence in sentences)


SHARED = {  # each with its bound, the link that sets it, and its whole time
    "two groups on one long haul": (
        {"fabric": TWO_SITES, "workload": steps(*(ALL_REDUCE | {"groups": [group]} for group in ([0, 2], [1, 3])))},
        *(0.160, ["site0", "site1"], 0.160 + 2 * (100 * KM_S + DSP_S)),
    ),
    "two streams": (star(4, steps(ALL_REDUCE, ALL_REDUCE | {"stream": 1})), 0.060, ["gpu0", "rail0"], 0.060),
    "two flows into one rank": (star(3, flows((1, 0, "1 GB"), (2, 0, "1 GB"))), 0.040, ["rail0", "gpu0"], 0.040),
    "oversubscribed rails": (
        {
            "fabric": PAIR
            | {"gpus_per_server": 2, "spines": 1, "oversubscription": 2, "nic": SLOW_NIC, "scale_up": NIC},
            "workload": {"kind": "collective", "op": "all_reduce", "size": "100 MB"},
        },
        *(0.024, ["spine0", "rail0"], 0.024),
    ),
}


@pytest.mark.parametrize("name", SHARED)
def test_no_model_beats_the_busiest_link(name):
    scenario, bound_s, link, right_s = SHARED[name]
    summary = stepwire.predict(scenario).summary
    assert (summary["bound"]["iteration_time_s"], summary["bound"]["link"]) == (pytest.approx(bound_s), link)
    assert summary["best"] == {"model": "flow", "iteration_time_s": pytest.approx(right_s, rel=0.005), "doubts": []}
    alone = stepwire.predict(scenario, model="alpha_beta").summary
    assert alone["best"]["iteration_time_s"] == pytest.approx(bound_s)
    assert said(alone["best"]["doubts"], "faster than the busiest link allows")
    assert max(alone["predicted"]["alpha_beta"]["utilisation"]["levels"].values()) <= 1 + 1e-9


def test_the_bound_of_a_large_symmetric_collective_needs_only_one_period(monkeypatch):
    monkeypatch.setattr(bound, "_ROUTED_PAIRS", 100)
    fabric = LEAF_SPINE | {"leaves": 32, "gpus_per_leaf": 4, "spines": 1, "oversubscription": 4}
    summary = predicted(fabric, ALL_TO_ALL | {"size": "128 MB", "algorithm": "direct"}, "alpha-beta")
    # Each leaf's four GPUs send 1 MB to each of 124 others, through one uplink of 400 Gb/s.
    assert summary["bound"]["iteration_time_s"] == pytest.approx(4 * 124e6 * 8 / 400e9)


def test_alpha_beta_alone_is_in_doubt_where_collectives_overlap():
    site = PAIR | {"gpus_per_server": 2, "scale_up": {"rate": "3600 Gb/s", "delay": "500 ns"}}
    fabric = TWO_SITES | {"site": site, "long_haul": {"distance": "100 km", "rate": "20 Gb/s"}}
    llama = {"kind": "llm", "model": "llama-3.1-8b", "parallel": {"pp": 4, "dp": 2, "sharded": True}}
    llama |= {"placement": ["tp", "ep", "pp", "dp"], "micro_batches": 4}
    # The long haul carries 8.03 billion parameters and as many gradients, of two bytes each, half of them each way.
    assert predicted(fabric, llama)["bound"]["iteration_time_s"] == pytest.approx(8.03e9 * 2 * 8 / 20e9, rel=1e-3)
    assert predicted(fabric, llama)["best"]["iteration_time_s"] == pytest.approx(6.83, rel=0.015)  # as measured
    assert predicted(fabric, llama, "alpha-beta")["best"]["doubts"]
    assert (
        stepwire.predict(collective("all_reduce", 8, 10**9).scenario, model="alpha-beta").summary["best"]["doubts"]
        == []
    )


def test_links_are_shared_first_come_first_served_and_other_sharings_are_named():
    measured_s = 3.534e-3  # in virtual time
    default, fair = predicted(LEAF_SPINE, ALL_TO_ALL), predicted(LEAF_SPINE, ALL_TO_ALL, flow_model="max-min")
    assert default["best"]["iteration_time_s"] == pytest.approx(measured_s, rel=0.01)
    assert said(default["notes"], "Max-min fair sharing would give 4.00")
    assert said(fair["best"]["doubts"], "first come, first served, which gives 3.5")
    assert said(default["choices"], "ECMP chose the routes from `seed: 0`")


def test_a_victim_flow_waits_in_the_incasts_queue():
    fabric = {"kind": "leaf-spine", "leaves": 3, "gpus_per_leaf": 4, "spines": 1, "nic": NIC}
    incast = [(src, 8, "200 MB") for src in (0, 1, 2, 4, 5, 6)]
    prediction = stepwire.predict({"fabric": fabric, "workload": flows(*incast, (3, 9, "200 MB"))})
    # Seven flows of 200 MB are evenly mixed on the spine's link of 1,600 Gb/s.
    assert next(flow.fct_s for flow in prediction.flows if flow.src == 3) == pytest.approx(0.007, rel=0.002)


def test_a_late_ranks_notices_wait_behind_its_own_data():
    late = steps({"compute": "5 ms", "ranks": [1]}, {"op": "all_gather", "size": "250 MB", "algorithm": "gloo"})
    summary = predicted(PAIR | {"nic": SLOW_NIC}, late)
    assert summary["best"]["iteration_time_s"] == pytest.approx(0.005 + 3 * 0.005, rel=1e-3)
    assert said(summary["predicted"]["alpha_beta"]["doubts"], "from the flow model")


@pytest.mark.parametrize(
    ("op", "ranks", "doubted"), [("broadcast", 3, False), ("broadcast", 8, True), ("all_to_all", 3, True)]
)
def test_the_order_in_which_gloo_serves_its_peers_is_a_doubt(op, ranks, doubted):
    best = stepwire.predict(
        star(ranks, {"kind": "collective", "op": op, "size": "96 MB", "algorithm": "gloo"})
    ).summary["best"]
    assert said(best["doubts"], "in whatever order") == doubted


@pytest.mark.parametrize(
    ("fast", "scale", "doubted"),
    [("200 Gb/s", {"bytes": 128}, True), ("100 Gb/s", {"bytes": 128}, False), ("200 Gb/s", {}, False)],
)
def test_gloos_notices_racing_large_segments_to_a_slow_port_are_a_doubt(fast, scale, doubted):
    gpus, rates = ["a", "b", "c", "d"], ["100 Gb/s", fast] * 2
    links = [{"a": gpu, "b": "s", "rate": rate, "delay": "1 us"} for gpu, rate in zip(gpus, rates, strict=True)]
    scenario = {
        "fabric": {"kind": "graph", "gpus": gpus, "switches": ["s"], "links": links},
        "workload": {"kind": "collective", "op": "all_reduce", "size": "600 MB", "algorithm": "gloo"},
        "scale": scale,
    }
    best = stepwire.predict(scenario).summary["best"]
    assert said(best["doubts"], "a race") == doubted
    # Each of two passes may lose a segment of 75 MB, which takes 6 ms at 100 Gb/s.
    assert said(best["doubts"], f"may add {0.012 / best['iteration_time_s']:.0%} to a run") == doubted


def test_a_rotor_fills_a_slowed_circuits_slots_only_as_far_as_it_can_carry():
    def time_s(**change):
        scenario = {
            "fabric": PAIR | {"kind": "ocs", "servers": 4, "ocs": {"switch_time": "100 us", "policy": "rotor"}},
            "workload": {"kind": "flows", "flows": [{"src": 0, "dst": 1, "size": "500 MB"}]},
            "events": [{"kind": "degrade", "link": ["gpu0", "ocs0"], **change}] if change else [],
        }
        return stepwire.predict(scenario).summary["best"]["iteration_time_s"]

    # Whole slices leave a little of each slot unused.
    assert time_s(rate=f"{float(PAIR['nic']['rate'].split()[0]) / 4} Gb/s") == pytest.approx(4 * time_s(), rel=0.1)
    with pytest.raises(stepwire.InputError, match="would outlast the rotor's slot of 900 us"):
        time_s(delay="500 us")


@pytest.mark.parametrize(("chunks", "right_s"), [(1, 0.010), (4, 0.0025 + 3 * 0.001)])
def test_each_level_of_a_tree_costs_only_its_own_messages(chunks, right_s):
    # Half of 100 MB takes 1 ms. On the way up and down, the levels have 2, 2, 1, 1, 2 and 2 such messages at a port.
    fabric = {"kind": "dims", "dims": [{"shape": "switch", "size": 8, "rate": "400 Gb/s", "delay": "10 ns"}]}
    tree = {"kind": "collective", "op": "all_reduce", "size": "100 MB", "algorithm": "tree", "chunks": chunks}
    assert predicted(fabric, tree, "alpha-beta")["best"]["iteration_time_s"] == pytest.approx(right_s, rel=1e-3)


def test_compute_before_a_collective_on_sites_with_circuits():
    site = PAIR | {"kind": "ocs", "ocs": {"switch_time": "1 ms"}}
    fabric = TWO_SITES | {"site": site, "long_haul": {"distance": "120 km", "rate": "400 Gb/s"}}
    best = predicted(fabric, steps({"compute": "1 ms"}, {"op": "all_reduce", "size": "256 MiB"}))["best"]
    # 1 ms, then six steps of 64 MiB at 400 Gb/s, of which the critical path's cross the long haul three times.
    assert best["iteration_time_s"] == pytest.approx(0.001 + 6 * 2**26 * 8 / 400e9 + 3 * (120 * KM_S + DSP_S), rel=0.01)


def test_headers_and_stored_frames_are_in_the_distortion_and_the_doubts_of_small_messages():
    fabric = PAIR | {"nic": {"rate": "25 Gb/s", "delay": "500 ns"}}
    scenario = stepwire.load({"fabric": fabric, "workload": {"kind": "collective", "op": "broadcast", "size": "100 B"}})
    scale = choose_scale(scenario, "virtual").info
    # Each of two messages has 96 bytes of header, and its own 50 are stored once: 93 ns on top of 1,032.
    assert (scale.bytes, scale.iteration_distortion) == (1, pytest.approx(2 * 146 * 8 / 25e9 / 1.032e-6))
    assert said(stepwire.predict(scenario).summary["best"]["doubts"], "96-byte headers")


def test_a_transceiver_that_was_chosen_is_named_with_the_one_that_did_not_fit():
    def choices(**long_haul):
        return predicted(TWO_SITES | {"long_haul": {"distance": "100 km", **long_haul}}, ALL_TO_ALL)["choices"]

    assert said(choices(wavelengths=32), "25.6 Tb/s")
    assert said(choices(wavelengths=33), "chosen as 400ZR, at 400 Gb/s a wavelength, so the link has 13.2 Tb/s")
    assert said(choices(wavelengths=33), "only 32 fit the band (25.6 Tb/s)")
    assert choices(transceiver="400ZR") == choices(rate="1 Tb/s") == []


def test_choices_on_circuits_are_shown():
    fabric = PAIR | {"kind": "ocs", "servers": 4, "ocs": {"switch_time": "1 ms"}}
    ring = {"kind": "collective"} | ALL_REDUCE
    assert said(predicted(fabric, ring)["choices"], "`algorithm: two-way-ring` would take 50% less time")
    assert predicted(fabric, ring | {"algorithm": "two-way-ring"})["choices"] == []
    assert said(predicted(fabric, flows((0, 1, "1 GB"), (0, 2, "1 GB")))["choices"], "the order in which it is listed")


def test_parallel_links_of_unequal_rates_are_pointed_out_by_check(tmp_path):
    links = [{"a": "left", "b": "right", **NIC}, {"a": "right", "b": "left", **SLOW_NIC}]
    scenario = {"fabric": {"kind": "graph", "gpus": ["left", "right"], "links": links}, "workload": ALL_TO_ALL}
    (tmp_path / "lab.yaml").write_text(json.dumps(scenario))
    assert "parallel links of unequal rates (100 Gb/s, 400 Gb/s)" in stepwire_cli("check", tmp_path / "lab.yaml").stdout


@pytest.mark.parametrize(
    ("given", "share"), [({}, 1), ({"scatter_gather": False}, 1), ({"scatter_gather": True}, 1 / 4)]
)
def test_tensor_parallel_ranks_send_a_whole_activation_or_a_slice_down_the_pipeline(given, share):
    llama = {"kind": "llm", "model": "llama-3.1-8b", "parallel": {"tp": 4, "pp": 2}, "merge": True} | given
    plan, activation_bytes = stepwire.load(star(8, llama)).plan, 4096 * 4096 * 2
    assert {task.size_bytes for task in plan.collectives if task.op == "send"} == {share * activation_bytes}
    gathers = [task.size_bytes for task in plan.collectives if task.op == "all_gather"]
    assert gathers == ([activation_bytes] * 2 if share < 1 else [])
    assert said(notes_in(plan.notices), "each sends 1/4") == (not given)


def test_the_flow_model_is_left_out_when_its_work_is_too_much_however_few_its_messages(monkeypatch):
    monkeypatch.setattr(budgets, "FLOW_WORK", 300_000)
    fabric, direct = LEAF_SPINE | {"leaves": 4, "gpus_per_leaf": 8}, ALL_TO_ALL | {"algorithm": "direct"}
    assert predicted(fabric, {"kind": "collective"} | ALL_REDUCE)["best"]["model"] == "flow"  # 1,984 messages
    summary = predicted(fabric, direct, flow_model="max-min")
    assert summary["best"]["model"] == "alpha_beta"
    assert said(summary["notes"], "its 992 messages change each other's rates too often")


def test_a_refusal_for_memory_names_the_flows_to_blame(monkeypatch):
    monkeypatch.setattr(capacity, "available_memory_bytes", lambda: 2 * 10**9)
    scenario = stepwire.load(star(2, flows((0, 1, "4 GB"), (1, 0, "1 KiB"))))
    with pytest.raises(
        stepwire.InputError, match=r'such as "flow 1" \(1 KiB\) hold the factor to \d+, and "flow 0" \(4 GB\)'
    ):
        choose_scale(scenario, "virtual")


def test_a_breakdown_adds_up_to_its_own_statistic():
    background = [{"src": 0, "dst": 1, "rate": "200 Gb/s", "iteration": 1}]
    model = predicted(PAIR, steps(ALL_REDUCE), background=background, iterations=2)["predicted"]["flow"]
    assert len(set(model["iteration_times_s"])) == 2
    assert sum(model["breakdown_s"].values()) == pytest.approx(model["iteration_time_s"])
    cut = stepwire.predict("fibre-cut").summary
    assert sum(cut["predicted"]["flow"]["mean_breakdown_s"].values()) == pytest.approx(
        cut["best"]["mean_iteration_time_s"]
    )


def test_a_rotors_wait_for_its_slot_is_switching():
    fabric = PAIR | {"kind": "ocs", "servers": 4, "ocs": {"ports_per_gpu": 1, "switch_time": "1 ms", "policy": "rotor"}}
    # Of three slots of 9 ms, ranks 0 and 1 meet in the last. Their message then takes 2 ms.
    parts_s = predicted(fabric, flows((1, 0, "100 MB")), iterations=1, warmup=0)["predicted"]["flow"]["breakdown_s"]
    assert (parts_s["switching"], parts_s["other"]) == pytest.approx((0.021, 0.002), rel=0.01)


@pytest.mark.slow
def test_a_sweep_ranks_by_the_mean_and_keeps_its_doubts_and_bounds(tmp_path):
    vary = "--vary", "events.0.switch_time=10ms,50ms,500ms"
    done = stepwire_cli("sweep", "fibre-cut", *vary, "--predict", "--out", tmp_path)
    rows = table(tmp_path / "sweep.csv")
    means_s = [float(row["predicted_s"]) for row in rows]
    # One iteration in four is paused for the outage.
    assert [means_s[1] - means_s[0], means_s[2] - means_s[1]] == pytest.approx([0.040 / 4, 0.450 / 4])
    assert [float(row["best_s"]) for row in rows] == means_s
    assert all("loss recovery" in row["doubts"] and 0 < float(row["utilisation"]) < 1 for row in rows)
    assert float(rows[0]["bound_s"]) == pytest.approx(1.5 * 2**30 * 8 / 400e9)
    assert "51 ms*" in done.stdout and "note: * At every point: Frames can be lost" in done.stdout
    page = (tmp_path / "report.html").read_text()
    assert "The fastest point is events.0.switch_time = 10ms, with a predicted mean" in page
    assert re.findall(r"\w+ \w+ measured", visible_text(tmp_path / "report.html")) == ["Nothing was measured"]


def test_a_plan_too_large_for_the_other_variants_still_gets_the_doubt_about_order(monkeypatch):
    fabric = {"kind": "railx", "nodes": [4], "topology": "torus", "port": {"rate": "200 Gb/s", "delay": "0.5 us"}}
    workload = {"kind": "collective", "op": "all_reduce", "size": "12 MB", "algorithm": "direct"}
    monkeypatch.setattr(budgets, "VARIANT_WORK", 0)
    assert said(stepwire.predict({"fabric": fabric, "workload": workload}).summary["best"]["doubts"], "exact order")


def test_a_race_that_only_one_order_of_starts_shows_is_a_doubt():
    """Rank 3's last byte reaches rank 5's port as rank 5 starts to send. If it is late, it then meets the event."""
    links = {"port": {"rate": "100 Gb/s", "delay": "5 us"}, "node_link": {"rate": "1800 Gb/s", "delay": "5 us"}}
    scenario = {
        "fabric": {"kind": "railx", "nodes": [2], "topology": "hyperx", "chips_per_node": 3, **links},
        "workload": {"kind": "collective", "op": "all_gather", "size": "60 MB", "algorithm": "halving-doubling"},
        "events": [{"iteration": 0, "at": "2 ms", "kind": "degrade", "link": ["gpu0", "gpu1"], "rate": "25 Gb/s"}],
        "iterations": 2,
    }
    assert said(stepwire.predict(scenario).summary["best"]["doubts"], "exact order")
