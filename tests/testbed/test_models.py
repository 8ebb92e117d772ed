import pytest
from hypothesis import given
from hypothesis import strategies as st

import stepwire
from stepwire.testbed.predict.solvers.max_min import max_min_rates
from tests.support.closed_forms import ALPHA_S, BETA_S, GIB, MIB, NIC, collective, incast, star


def times(scenario, **options):
    predicted = stepwire.predict(scenario, **options).summary["predicted"]
    return {name: model["iteration_time_s"] for name, model in predicted.items()}


def both(time_s, rel=1e-9):
    return pytest.approx({"alpha_beta": time_s, "flow": time_s}, rel=rel)


def sends(*flows):
    return {"kind": "steps", "steps": [{"op": "send", "src": a, "dst": b, "size": size} for a, b, size in flows]}


@pytest.mark.parametrize("ranks", [2, 8])
@pytest.mark.parametrize("size", [4096, GIB])
@pytest.mark.parametrize(
    ("op", "algorithm"),
    [
        (op, name)
        for op in ("all_reduce", "all_gather", "reduce_scatter")
        for name in ("ring", "direct", "halving-doubling")
    ]
    + [("all_to_all", "ring"), ("all_to_all", "direct")],
)
def test_both_models_give_the_textbook_time_on_one_switch(op, algorithm, size, ranks):
    case = collective(op, ranks, size, algorithm)
    assert times(case.scenario) == both(case.textbook_s)


@pytest.mark.parametrize(
    ("algorithm", "latencies", "buffers"), [("ring", 7, (8 + 6) / 8), ("direct", 1, 7), ("gloo", 4, 3)]
)
def test_broadcasts(algorithm, latencies, buffers):
    scenario = star(8, {"kind": "collective", "op": "broadcast", "size": "1 GiB", "algorithm": algorithm})
    assert times(scenario) == both(latencies * ALPHA_S + buffers * GIB * BETA_S, rel=1e-6)


def test_an_incast_shares_the_receivers_link():
    case = incast(7, 64 * MIB)
    assert [flow.fct_s for flow in stepwire.predict(case.scenario).flows] == pytest.approx([case.textbook_s] * 7)


def test_a_flow_speeds_up_when_its_rival_ends():
    # Both have 25 GB/s until the small one is done at 40 ms. The other's last 2 GB then take 40 ms more.
    flows = stepwire.predict(star(3, sends((1, 0, "1 GB"), (2, 0, "3 GB")))).flows
    assert {flow.src: flow.fct_s for flow in flows} == pytest.approx({1: 0.04 + ALPHA_S, 2: 0.08 + ALPHA_S})


def test_a_sender_serves_its_messages_in_turn():
    flows = stepwire.predict(star(3, sends((0, 1, "1 GB"), (0, 2, "1 GB")))).flows
    assert [flow.fct_s for flow in flows] == pytest.approx([0.02 + ALPHA_S, 0.04 + ALPHA_S])


@pytest.mark.parametrize(("sharing", "end_s"), [("max-min", 0.01 + 3 * 0.002), ("fifo", 2 * 0.01 + 3 * 0.002)])
def test_a_late_flow_gets_a_fair_share_or_waits_in_the_queue(sharing, end_s):
    # Two flows have been filling rank 0's link for 10 ms when a third comes, which would take 2 ms alone.
    scenario = star(4, sends((1, 0, "1 GB"), (2, 0, "1 GB"), (3, 0, "100 MB")), flow_model=sharing)
    scenario["workload"]["steps"].insert(0, {"compute": "10 ms", "ranks": [3]})
    late = stepwire.predict(scenario).flows[2]
    assert late.end_s == pytest.approx(end_s, rel=1e-3)


def test_the_flow_model_sees_a_shared_uplink_and_alpha_beta_is_raised_to_its_bound():
    fabric = {"kind": "leaf-spine", "leaves": 2, "gpus_per_leaf": 2, "spines": 1, "oversubscription": 2, "nic": NIC}
    scenario = {"fabric": fabric, "workload": sends((0, 2, "1 GB"), (1, 3, "1 GB"))}
    assert times(scenario) == pytest.approx({"alpha_beta": 0.040, "flow": 0.040004})


@pytest.mark.parametrize(("oversubscription", "gaps"), [(1, None), (2, ["links that several senders share"])])
def test_alpha_beta_is_marked_where_it_misses_a_shared_uplink(oversubscription, gaps):
    fabric = {"kind": "leaf-spine", "leaves": 2, "gpus_per_leaf": 4, "spines": 1, "nic": NIC}
    workload = {"kind": "collective", "op": "all_to_all", "algorithm": "direct", "size": "1 GB"}
    scenario = {"fabric": fabric | {"oversubscription": oversubscription}, "workload": workload}
    assert stepwire.predict(scenario, model="alpha-beta").summary["predicted"]["alpha_beta"].get("leaves_out") == gaps


def test_an_all_to_all_that_gpus_forward_keeps_every_link_busy():
    fabric = {"kind": "dims", "dims": [{"shape": "ring", "size": 5, **NIC}]}
    workload = {"kind": "collective", "op": "all_to_all", "algorithm": "direct", "size": "1 GB"}
    # Each way, a link carries one piece for a neighbour and two for the GPUs beyond one.
    assert times({"fabric": fabric, "workload": workload})["flow"] == pytest.approx(3 * 0.2e9 * BETA_S, rel=0.01)


@pytest.mark.parametrize("scale_up", ["3600 Gb/s", "400 Gb/s", "350 Gb/s"])
def test_rail_only_all_to_all_puts_every_remote_piece_on_a_nic(scale_up):
    changes = {"workload.op": "all_to_all", "workload.algorithm": "direct", "fabric.scale_up.rate": scale_up}
    scenario = stepwire.load("ring-all-reduce", changes)
    assert times(scenario) == both(6 / 8 * GIB * BETA_S, rel=0.02)  # the first relay's wait is under a ninth of a piece


def test_groups_run_side_by_side_and_steps_in_order():
    steps = [
        {"op": "all_reduce", "size": "1 GB", "groups": [[0, 1], [2, 3]]},
        {"compute": "30 ms", "ranks": [0]},
        {"op": "send", "src": 0, "dst": 2, "size": "1 GB"},
    ]
    scenario = star(4, {"kind": "steps", "steps": steps})
    assert times(scenario) == both(0.02 + 0.03 + 0.02 + 3 * ALPHA_S)
    assert stepwire.predict(scenario).summary["compute_time_s"] == 0.03


def test_gloo_pays_a_round_trip_for_each_step():
    scenario = star(8, {"kind": "collective", "op": "all_reduce", "size": "16 B", "algorithm": "gloo"})
    assert times(scenario) == both(14 * 2 * ALPHA_S, rel=1e-3)  # the flow model also times the 48-byte notices


def test_gloos_window_is_blamed_at_distance():
    # 25 MiB on 4 ranks is 28 segments, so 2 passes of 21, two at a time: 22 round trips of 20 ms.
    summary = stepwire.predict("gloo-at-distance").summary
    assert summary["predicted"]["alpha_beta"]["iteration_time_s"] == pytest.approx(0.440, rel=0.005)
    assert summary["predicted"]["flow"]["iteration_time_s"] >= 0.440
    assert "window limits all_reduce" in summary["notes"][0]
    near = stepwire.load("gloo-at-distance", {"fabric.links.4.delay": "1 us"})
    assert not any("window" in note for note in stepwire.predict(near).summary["notes"])


def test_alpha_beta_takes_any_size_and_the_flow_model_says_when_it_cannot():
    case = collective("all_reduce", 16384, GIB)
    summary = stepwire.predict(whole := case.scenario | {"fold": False}).summary
    assert list(summary["predicted"]) == ["alpha_beta"]
    assert summary["predicted"]["alpha_beta"]["iteration_time_s"] == pytest.approx(case.textbook_s)
    assert "536,838,144 messages" in summary["notes"][0]
    with pytest.raises(stepwire.InputError, match="use --model alpha-beta"):
        stepwire.predict(whole, model="flow")


@given(
    st.lists(st.sets(st.integers(0, 5), min_size=1), max_size=12), st.lists(st.floats(1, 100), min_size=6, max_size=6)
)
def test_rates_are_max_min_fair(routes, capacities):
    """By the definition: each flow has a full link on which no other flow is faster."""
    rates = max_min_rates([sorted(route) for route in routes], capacities)
    on = [[rate for rate, route in zip(rates, routes, strict=True) if hop in route] for hop in range(6)]
    assert all(sum(on[hop]) <= capacities[hop] + 1e-9 for hop in range(6))
    for rate, route in zip(rates, routes, strict=True):
        assert any(sum(on[hop]) >= capacities[hop] - 1e-9 and rate >= max(on[hop]) - 1e-9 for hop in route)


def test_a_forwarded_message_that_ends_as_the_next_step_begins_does_not_wait_behind_that_step():
    """In each of two steps, a link carries a neighbour's 3 MB and then 3 MB in transit, which crosses two links."""
    fabric = {"kind": "railx", "nodes": [4], "topology": "torus", "port": {"rate": "200 Gb/s", "delay": "0.5 us"}}
    workload = {"kind": "collective", "op": "all_reduce", "size": "12 MB", "algorithm": "direct"}
    best = stepwire.predict({"fabric": fabric, "workload": workload}).summary["best"]
    assert best["iteration_time_s"] == pytest.approx(2 * (6e6 * 8 / 600e9 + 1e-6))
    assert "exact order" in best["doubts"][0]
