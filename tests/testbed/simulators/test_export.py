import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import stepwire
from tests.support.closed_forms import MIB, NIC, collective, incast, star
from tests.support.harness import saved
from tests.testbed.simulators.exchange import command, imported, predicted_s

DIMS = [{"shape": "switch", "size": 4, **NIC}, {"shape": "full", "size": 3, "rate": "100 Gb/s", "delay": "5 us"}]
STEPS = [
    {"compute": "3 ms", "ranks": [0, 1]},
    {"op": "all_gather", "size": "64 MiB", "groups": [[0, 1], [2, 3]]},
    {"op": "send", "src": 0, "dst": 3, "size": "100 MB"},
    {"compute": "1 ms", "stream": 1, "after": [1]},
    {"op": "all_reduce", "size": "16 MiB"},
]
SAYABLE = {
    "ring on a switch": collective("all_reduce", 8, 64 * MIB).scenario,
    "pairwise all-to-all": collective("all_to_all", 5, 40 * MIB).scenario,
    "direct all-to-all": collective("all_to_all", 8, 64 * MIB, "direct").scenario,
    "halving-doubling": collective("reduce_scatter", 8, 64 * MIB, "halving-doubling").scenario,
    "hierarchical": {
        "fabric": {"kind": "dims", "dims": DIMS, "efficiency": 0.9},
        "workload": {
            "kind": "collective",
            "op": "all_reduce",
            "size": "96 MB",
            "algorithm": "hierarchical",
            "chunks": 1,
        },
    },
    "steps": star(4, {"kind": "steps", "steps": STEPS}),
    "incast": incast(3, MIB).scenario,
}


def exported(folder, kind, scenario, *more):
    source = scenario if isinstance(scenario, str) else saved(folder, scenario)
    command("export", kind, source, "-o", folder / kind, "--force", *more)
    return folder / kind


@pytest.mark.parametrize("name", SAYABLE)
def test_import_after_export_to_astra_sim_predicts_the_same(tmp_path, name):
    out = exported(tmp_path, "astra-sim", SAYABLE[name])
    inputs = "--network", out / "network.yml", "--system", out / "system.json", "--workload", out / "workload"
    again = imported(tmp_path, "astra-sim", *inputs, *("--groups", out / "groups.json") * (name == "steps"))
    assert predicted_s(again) == pytest.approx(predicted_s(SAYABLE[name]), rel=1e-9)


def test_an_exported_case_is_byte_for_byte_the_trace_that_astra_sim_ran(samples, tmp_path):
    dims = [{"shape": "switch", "size": 4, "rate": "50 GiB/s", "delay": "500 ns"}]
    workload = {"kind": "collective", "op": "all_gather", "size": "256 MiB"}
    out = exported(tmp_path, "astra-sim", {"fabric": {"kind": "dims", "dims": dims}, "workload": workload})
    assert (out / "workload.1.et").read_bytes() == (
        samples / "astra-cases/allgather-switch4/workload.1.et"
    ).read_bytes()
    assert "bandwidth: [ 50.0 ]" in (out / "network.yml").read_text()


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.tuples(st.permutations(range(4)), st.integers(1, 10**9), st.integers(0, 10**6)), min_size=1, max_size=8)
)
def test_import_after_export_to_ns3_predicts_the_same_flows(tmp_path, listed):
    first_ns = min(start_ns for *_, start_ns in listed)
    flows = [
        {"src": a, "dst": b, "size": f"{size} B", "start": f"{at - first_ns} ns"} for (a, b, *_), size, at in listed
    ]
    out = exported(tmp_path, "ns3", scenario := star(4, {"kind": "flows", "flows": flows}))
    again = imported(tmp_path, "ns3", "--topology", out / "topology.txt", "--flows", out / "flow.txt")
    ours, theirs = ([each for flow in stepwire.predict(s).flows for each in flow[4:]] for s in (scenario, again))
    assert theirs == pytest.approx(ours, rel=1e-6, abs=1e-12)


def test_ns3_gets_line_rates(tmp_path):
    out = exported(tmp_path, "ns3", incast(1, 5000).scenario)
    assert (out / "topology.txt").read_text() == "3 1 2\n2\n0 2 419.2Gbps 0.001ms 0\n1 2 419.2Gbps 0.001ms 0\n"
    assert (out / "flow.txt").read_text() == "1\n1 0 3 100 5000 0\n"


SIDE_BY_SIDE = [{"op": "all_reduce", "size": "1 kB", "stream": stream} for stream in (0, 1)]


@pytest.mark.parametrize(
    ("kind", "scenario", "message"),
    [
        ("astra-sim", "circuits", "cannot hold circuit switches"),
        ("astra-sim", "two-sites", "rings, switches and meshes"),
        ("astra-sim", "themis", "ASTRA-sim has no themis"),
        ("astra-sim", collective("broadcast", 4, MIB).scenario, "cannot simulate"),
        ("astra-sim", star(4, {"kind": "steps", "steps": SIDE_BY_SIDE}), "one collective at a time"),
        ("ns3", "ring-all-reduce", "ns-3's hosts do not forward"),
        ("ns3", collective("all_reduce", 4, MIB).scenario, "wait for others"),
        ("ns3", "shallow-buffer", "cannot hold buffer"),
        ("plan", "fibre-cut", "cannot hold events"),
        ("plan", "gloo-at-distance", "cannot hold gloo's own"),
    ],
)
def test_what_a_format_cannot_say_is_refused(tmp_path, kind, scenario, message):
    with pytest.raises(stepwire.InputError, match=message):
        exported(tmp_path, kind, scenario)
    assert not (tmp_path / kind).exists()


def simulated_s(plan):
    """A user's simulator, from the manual alone. Its links are never shared."""
    routes = {(each["src"], each["dst"]): [plan["links"][n] for n in each["links"]] for each in plan["routes"]}
    waiting, sent_s, ended_s = plan["compute"] + plan["messages"], {}, {}
    while waiting:
        item = next(i for i in waiting if set(i["after"]) <= ended_s.keys() and set(i["after_sent"]) <= sent_s.keys())
        waiting.remove(item)
        start_s = max([0, *map(ended_s.get, item["after"]), *map(sent_s.get, item["after_sent"])])
        if "flow_id" in item:
            links, sent_s[item["flow_id"]] = routes[item["src"], item["dst"]], start_s
            moving_s = 8 * item["bytes"] / min(link["rate_bps"] for link in links)
            ended_s[item["flow_id"]] = start_s + moving_s + sum(link["delay_s"] for link in links)
        else:
            ended_s[item["id"]] = (
                max(start_s, item["duration_s"]) if item["from_start"] else start_s + item["duration_s"]
            )
    return max(ended_s.values())


def test_the_plan_is_enough_to_simulate_from(tmp_path):
    case, steps = collective("all_reduce", 4, 64 * MIB), [{"compute": "2 ms"}, {"op": "all_reduce", "size": "64 MiB"}]
    scenario = star(4, {"kind": "steps", "steps": [*steps, {"compute": "1 ms"}]})
    plan = json.loads(exported(tmp_path, "plan", scenario).read_text())
    assert simulated_s(plan) == pytest.approx(0.003 + case.textbook_s)
    assert {each["flow_id"] for each in plan["messages"]} == {flow.flow_id for flow in stepwire.predict(scenario).flows}
