"""Online b-matching and stable matching."""

from collections import Counter
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

import stepwire
from stepwire.emulator.circuits.policies.bma import Bma
from stepwire.emulator.circuits.policies.r_bma import RandomisedBma
from stepwire.emulator.circuits.policies.stable import Transfer, stable_matching
from tests.support.optical_cases import PORT, SHIFTING, circuits, flows, two_pairs_in_turn

PAIRS = st.tuples(st.integers(0, 4), st.integers(0, 4)).filter(lambda pair: pair[0] < pair[1])


def cost(make, b, requests):
    matching = make(b, 2, lambda *_: 1)
    for pair in requests:
        matching.serve(pair)
    return matching.cost


def test_two_pairs_in_turn_cost_what_was_worked_out_by_hand():
    requests = [(0, 1)] * 20 + [(0, 2)] * 20
    assert (cost(Bma, 1, requests), cost(partial(RandomisedBma, 0), 1, requests)) == (18, 10)


def test_the_random_eviction_costs_14_or_20_equally_often():
    requests = [pair for pair in ((0, 1), (0, 2), (0, 3), (0, 1)) for _ in range(2)]
    costs = Counter(cost(partial(RandomisedBma, seed), 2, requests) for seed in range(1000))
    assert costs.keys() == {14, 20} and 450 < costs[14] < 550


@given(
    st.sampled_from([Bma, partial(RandomisedBma, 1)]), st.integers(1, 3), st.lists(st.tuples(PAIRS, st.integers(1, 9)))
)
def test_no_gpu_ever_has_more_than_b_circuits(make, b, bursts):
    matching = make(b, 1.5, lambda a, b: b - a)
    for pair in (pair for pair, count in bursts for _ in range(count)):
        matching.serve(pair)
        assert max(map(len, matching.circuits.values()), default=0) <= b


def by_packet(scenario):
    return [rounds[0][2].packet for _, rounds in sorted(stepwire.load(scenario).circuit_plan.assignments.items())]


@pytest.mark.parametrize(("policy", "paid", "total"), [("bma", (4, 8), 18), ("r-bma", (2, 2), 10)])
def test_in_a_scenario_the_paid_requests_take_the_packet_network(policy, paid, total):
    scenario = two_pairs_in_turn(policy)
    assert by_packet(scenario) == [nth < count for count in paid for nth in range(20)]
    assert f"the policy pays {total} in an iteration" in stepwire.predict(scenario).summary["choices"][0]


@pytest.mark.parametrize("policy", ["bma", "r-bma"])
def test_what_a_flow_gets_does_not_depend_on_later_flows(policy):
    fabric = circuits(6, PORT, policy=policy, switch_time="1 ms", request="10 MB")
    sent = [
        (*task.groups.members[0], task.size_bytes / 1e6)
        for task in stepwire.load({"fabric": fabric, "workload": SHIFTING}).plan.collectives
    ]
    whole, half = (
        by_packet({"fabric": fabric, "workload": flows(*some, every_ms=1), "warmup": 0}) for some in (sent, sent[:30])
    )
    assert whole[:30] == half and len(set(half)) == 2


def test_the_circuit_that_the_policy_drops_is_the_one_that_loses_its_port():
    """R-BMA evicts at random. The circuit that it keeps must still be up when it is next used."""
    for seed in range(6):
        fabric = circuits(4, PORT, policy="r-bma", switch_time="0.4 ms", request="10 MB")
        workload = flows((0, 1, 100), (0, 2, 100), (0, 3, 100), (0, 1, 1), (0, 2, 1), every_ms=10)
        stages = stepwire.load(
            {"fabric": fabric, "workload": workload, "warmup": 0, "seed": seed}
        ).circuit_plan.timetable.stages
        *first, (kept,) = (stage.trunks for stage in stages)
        assert len(first) == 3 and (kept,) in first and kept.a_ports != first[2][0].a_ports


def test_stable_matching_sends_the_heaviest_first_and_pays_11():
    weights = {
        Transfer(0, 0, {pair: 1}, frozenset(pair), 1 / w): w for pair, w in (((0, 2), 2), ((0, 1), 3), ((1, 3), 2))
    }
    total = slot = 0
    while weights:
        slot += 1
        total += sum(slot * weights.pop(each) for each in list(stable_matching(weights, ())))
    assert total == 11


def ends_ms(policy, workload, packet=None):
    fabric = circuits(4, packet, policy=policy, ports_per_gpu=1, switch_time="1 ms")
    predicted = stepwire.predict({"fabric": fabric, "workload": workload, "warmup": 0, "iterations": 1}).flows
    return {(flow.src, flow.dst): round(flow.end_s * 1e3, 1) for flow in predicted}


def test_stable_serves_the_shortest_first_and_charges_each_change():
    workload = flows((0, 2, 150), (1, 3, 150), (0, 1, 100))
    assert ends_ms("stable", workload) == {(0, 1): 3, (0, 2): 7, (1, 3): 7}
    assert ends_ms("on-demand", workload) == {(0, 2): 4, (1, 3): 4, (0, 1): 7}


def test_stable_leaves_to_the_packet_network_what_is_quicker_there():
    assert ends_ms("stable", flows((0, 1, 5), (2, 3, 100)), PORT) == {(0, 1): 0.4, (2, 3): 3}


def test_an_order_that_would_deadlock_is_refused(tmp_path):
    source = "def backwards(demand):\n    return stepwire.Phased([[{(0, 1): 1}]] * 2, order=[(1, 0), (0, 0)])"
    (tmp_path / "mine.py").write_text(f"import stepwire\n{source}")
    fabric = circuits(2, policy=f"{tmp_path}/mine.py:backwards", switch_time="1 ms")
    with pytest.raises(stepwire.InputError, match='has a set of "flow 1" before one that it waits for'):
        stepwire.load({"fabric": fabric, "workload": flows((0, 1, 1), (0, 1, 2))})


def test_b_matching_needs_a_packet_network():
    with pytest.raises(stepwire.InputError, match=r"fabric.packet: missing, and bma needs it"):
        stepwire.load({"fabric": circuits(2, policy="bma", switch_time="1 ms"), "workload": SHIFTING})
