"""Policies, their circuit plans and their controllers, without a network."""

from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stepwire
from stepwire.emulator.circuits.matchings import decompose
from stepwire.emulator.circuits.policies import POLICIES
from stepwire.testbed.predict.solvers.circuit_flow import CircuitSimulation
from stepwire.testbed.predict.solvers.fair_shares import FairShares
from stepwire.testbed.predict.solvers.fifo import FifoQueues
from stepwire.testbed.predict.solvers.flow import Slicing
from stepwire.testbed.predict.solvers.solvers import solvers_for
from stepwire.workloads.actions.expansion import message_id, sent_messages
from tests.support.closed_forms import BETA_S, NIC, alternating, on_circuits
from tests.support.fabrics import sites
from tests.support.harness import saved

RING = {"kind": "collective", "op": "all_reduce", "size": "1 GB"}


def times(scenario):
    return [model["iteration_time_s"] for model in stepwire.predict(scenario).summary["predicted"].values()]


class Inspected(CircuitSimulation):
    """Keeps its own account of the ports, and objects to anything that a real switch could not do."""

    def __init__(self, *given):
        self.lit, self.under_way, self.arrivals = {}, {}, set()
        super().__init__(*given)

    def connect(self, trunks):
        for trunk in trunks:
            for gpu, port in trunk.ports:
                assert (gpu, port) not in self.lit, "a port is in two circuits"
                assert port < self._paths.switches.ports
                self.lit[gpu, port] = trunk.pair
        super().connect(trunks)

    def disconnect(self, trunks):
        for trunk in trunks:
            assert trunk.pair not in self.under_way.values(), "a circuit was taken while in use"
            for port in trunk.ports:
                del self.lit[port]

    def release(self, flow_id, due_s):
        way = self._holds[flow_id].trunk
        self.under_way[flow_id] = tuple(sorted(way.pair))
        assert {self.lit.get(port) for port in way.ports} == {self.under_way[flow_id]}, "sent into the dark"
        super().release(flow_id, due_s)

    def _arrive(self, flow):
        self.under_way.pop(flow.flow_id, None)
        self.arrivals.add(message_id(flow.flow_id))
        super()._arrive(flow)


@st.composite
def scenarios(draw):
    servers, per_server = draw(st.integers(2, 6)), draw(st.integers(1, 2))
    steps = []
    for _ in range(draw(st.integers(1, 5))):
        ranks = draw(st.permutations(range(servers * per_server)))
        cut = draw(st.integers(2, len(ranks)))
        op = draw(st.sampled_from(["all_reduce", "reduce_scatter", "all_gather", "all_to_all", "broadcast", "send"]))
        step = {"op": op, "size": draw(st.sampled_from(["3 B", "40 kB", "2 MB"]))}
        if op == "send":
            step |= {"src": ranks[0], "dst": ranks[1]}
        else:
            algorithms = ["ring", "direct", "gloo"]
            if op not in ("all_to_all", "broadcast"):
                algorithms += ["halving-doubling", "two-way-ring", "multi-ring", "tree", "hierarchical", "themis"]
            step |= {
                "algorithm": draw(st.sampled_from(algorithms)),
                "groups": [g for g in (ranks[:cut], ranks[cut:]) if g],
            }
            step |= (
                {"chunks": draw(st.integers(1, 3))} if step["algorithm"] in ("tree", "hierarchical", "themis") else {}
            )
        steps += [step, *[{"compute": "30 us", "ranks": ranks[:1]}] * draw(st.booleans())]
    policy = draw(st.sampled_from(list(POLICIES)))
    ports = draw(st.integers(1, 4))
    ocs = {"balance": draw(st.sampled_from(["trunk", "hash"])), "switches": draw(st.sampled_from([1, 1, ports]))}
    scenario = on_circuits(servers, {"kind": "steps", "steps": steps}, policy, 2e-5, ports, ocs=ocs)
    scenario["fabric"] |= {"gpus_per_server": per_server, "scale_up": NIC | {"rate": "3.6 Tb/s"}}
    if "bma" in policy or draw(st.booleans()):
        scenario["fabric"]["packet"] = NIC | {"below": "1 kB", "rate": draw(st.sampled_from(["10 Gb/s", "400 Gb/s"]))}
        scenario["fabric"] |= {"routing": "mixed"} if policy == "static" and draw(st.booleans()) else {}
    if servers % 2 == 0 and draw(st.booleans()):
        scenario["fabric"] = sites(1, scenario["fabric"] | {"servers": servers // 2})
    return scenario


@pytest.mark.slow
@settings(max_examples=400)
@given(scenarios(), st.sampled_from([FairShares, FifoQueues]))
def test_every_demand_is_served_on_ports_of_its_own_without_deadlock(source, link_model):
    try:
        scenario = stepwire.load(source)
    except stepwire.InputError as refusal:
        if "needs the same GPUs" in str(refusal) or "cannot be shared out among" in str(refusal):
            return
        assert "packet" not in source["fabric"].get("site", source["fabric"])
        assert "ports on a GPU at once" in str(refusal) or "gloo's own" in str(refusal)
        return
    models = solvers_for(scenario)
    simulation = Inspected(scenario.plan, models.paths, (), link_model, Slicing(0, {}, 0))
    assert simulation.run(models.paths.iterations)[-1].time_s > 0
    assert simulation.arrivals >= {message.flow_id for *_, message in sent_messages(scenario.plan)}
    assert models.alpha_beta.time_s(scenario.plan) > 0


@given(st.sampled_from(["on-demand", "provisioned"]), *[st.integers(0, 60).map(lambda ms: ms / 1000)] * 3)
def test_both_models_expose_the_stall_of_the_formula(policy, switch_s, first_s, second_s):
    scenario, time_s, _ = alternating(policy, switch_s, (first_s, second_s))
    assert times(scenario) == pytest.approx([time_s] * 2, abs=4.1e-6)  # an ACK's trip before each switching


def test_one_grouping_switches_only_when_there_was_no_warm_up():
    scenario, time_s, _ = alternating("on-demand", 0.025, (0.01, 0.01), second=((0, 1), (2, 3)))
    assert times(scenario) == pytest.approx([time_s] * 2)
    assert times(scenario | {"warmup": 0, "iterations": 1}) == pytest.approx([time_s + 0.025] * 2)


def test_the_controller_waits_for_the_whole_group():
    steps = [{"compute": "50 ms", "ranks": [1]}, {"op": "send", "src": 0, "dst": 1, "size": "1 GB"}]
    scenario = on_circuits(2, {"kind": "steps", "steps": steps}, "on-demand", warmup=0, iterations=1)
    assert times(scenario) == pytest.approx([0.05 + 0.025 + 0.02] * 2, rel=1e-4)


def test_a_rotor_gives_each_pair_its_share_of_the_time():
    send = {"kind": "steps", "steps": [{"op": "send", "src": 0, "dst": 3, "size": "1 GB"}]}
    scenario = on_circuits(4, send, "rotor", 10e-6, ports=1, ocs={"slot": "200 us"})
    # One slot in three. It carries data for 200 of every 210 us, less 3% of guards and 4 us for the last ACK.
    assert times(scenario) == pytest.approx([1e9 * BETA_S * 3 * 210 / 190] * 2, rel=0.01)


@pytest.mark.parametrize(("gpus", "ports", "waves"), [(8, 1, 7), (8, 2, 4), (8, 7, 1), (5, 1, 5), (6, 4, 2)])
def test_all_to_all_takes_the_fewest_waves(gpus, ports, waves):
    loads = dict.fromkeys(combinations(range(gpus), 2), 1.0)
    stages = decompose(loads, [range(gpus)], ports)
    assert len(stages) == waves
    assert sorted(pair for stage in stages for pair in stage) == sorted(loads)


def test_heavy_matchings_share_a_wave():
    heavy = {(0, 1), (2, 3), (0, 2), (1, 3), (4, 5)}
    loads = {pair: 100.0 if pair in heavy else 1.0 for pair in combinations(range(6), 2)}
    assert heavy <= set(decompose(loads, [range(6)], 2)[0])


@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        (on_circuits(4, RING, "on-demand", ports=1), 'ports_per_gpu: "all_reduce" on ranks 0, 1, 2, 3 needs 2 ports'),
        (on_circuits(4, RING, "static", ports=1), '"all_reduce" .* needs 2 ports'),
        (on_circuits(6, RING | {"op": "all_to_all", "algorithm": "gloo"}, "provisioned"), "needs 5 ports"),
        (on_circuits(4, RING | {"algorithm": "gloo"}, "rotor"), "cannot be held until a slot"),
        (on_circuits(4, RING, "rotor", ocs={"slot": "1 us"}), "ocs.slot: a slot must outlast"),
        (on_circuits(4, RING, "static", ocs={"radix": 6}), "ocs.radix: a rail needs 8 ports"),
        (on_circuits(17, RING, "static", ocs={"technology": "silicon-photonics"}), "needs 34 ports .* has 32"),
        (on_circuits(4, RING, "ondemand"), 'did you mean "on-demand"'),
        (on_circuits(4, RING, "absent.py:mine"), "cannot be loaded"),
    ],
)
def test_what_the_ports_cannot_serve_is_refused(scenario, message):
    with pytest.raises(stepwire.InputError, match=message):
        stepwire.load(scenario)


def test_a_technology_gives_its_switching_time():
    scenario, time_s, _ = alternating("on-demand", 0.015, (0.01, 0.01), ocs={"technology": "mems", "switch_time": None})
    assert times(scenario) == pytest.approx([time_s] * 2)


@pytest.mark.parametrize(
    ("answer", "outcome"),
    [
        ("Fixed({(0, 1): 1, (1, 2): 1})", None),
        ("Fixed({(0, 1): 2, (1, 2): 1})", "gives gpu1 3 circuits at once"),
        ("Fixed({(2, 0): 1})", "a lower and a higher GPU"),
        ("Fixed({(0, 1): 1})", 'leaves "step 0 send" on ranks 0, 2 without circuits'),
        ("Phased([])", "a list for each phase"),
        ("Cycle([{(0, 2): 1}, {(0, 2): 2}])", "in two slots"),
        ("Fixed(1 / 0)", "ZeroDivisionError"),
    ],
)
def test_a_users_own_policy_is_used_and_checked(tmp_path, answer, outcome):
    (tmp_path / "mine.py").write_text(f"import stepwire\n\ndef line(demand):\n    return stepwire.{answer}\n")
    send = {"kind": "steps", "steps": [{"op": "send", "src": 0, "dst": 2, "size": "1 GB"}]}
    path = saved(tmp_path, on_circuits(3, send, "mine.py:line"))
    if outcome is None:  # forwarded by gpu1, on one port of two
        assert times(path) == pytest.approx([2e9 * BETA_S + 4e-6] * 2)
    else:
        with pytest.raises(stepwire.InputError, match=f"ocs.policy: .*{outcome}"):
            stepwire.load(path)


@pytest.mark.parametrize(("switch_ports", "power", "cost"), [(1, 5.5, 1.2), (5, 23.9, 4.3)])
def test_power_and_cost_give_the_published_ratios(switch_ports, power, cost):
    scenario = on_circuits(4, RING, "static", ocs={"prices": {"switch_ports_per_gpu": switch_ports}})
    hardware = stepwire.predict(scenario).summary["hardware"]
    ratios = [hardware["electrical"][key] / hardware["optical"][key] for key in ("power_w", "cost_usd")]
    assert ratios == pytest.approx([power, cost], abs=0.07)  # the paper rounds to a tenth
