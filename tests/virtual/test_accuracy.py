"""Measured times against values worked out by hand, on real netem. All of these runs share one boot."""

import pytest

from tests.support.closed_forms import ALPHA_S, BETA_S, GIB, MIB, NIC, collective, counter_error, incast, star
from tests.support.command import table
from tests.virtual.shared_boot import carried, run_all, time_s, within_two_per_cent_above

pytestmark = pytest.mark.virtual

TEXTBOOK = [
    collective("all_reduce", 4, 16 * MIB),
    collective("all_reduce", 4, 4096),
    collective("all_gather", 5, 4 * GIB),
    collective("reduce_scatter", 4, 256 * MIB),
    collective("all_reduce", 8, GIB, "halving-doubling"),
    collective("all_to_all", 6, 256 * MIB, "direct"),
    collective("all_to_all", 4, 256 * MIB),
    incast(7, 64 * MIB),
]


def steps(*given):
    return {"kind": "steps", "steps": list(given)}


def send(src, dst):
    return {"op": "send", "src": src, "dst": dst, "size": "1 GB"}


def whole(op, size, algorithm):
    return {"kind": "collective", "op": op, "size": size, "algorithm": algorithm}


OPS = ("all_reduce", "reduce_scatter", "all_gather", "all_to_all", "broadcast")
EVERY_ALGORITHM = [
    {"op": op, "size": size, "algorithm": algorithm, "groups": groups}
    for algorithm in ("ring", "direct", "gloo", "halving-doubling")
    for op in (OPS[:3] if algorithm == "halving-doubling" else OPS)
    for size, groups in (("10007 B", [[4, 0, 3, 1, 2]]), ("2 B", [[0, 2, 4], [3]]))
]
RAIL = {
    "kind": "rail",
    "servers": 2,
    "gpus_per_server": 2,
    "nic": NIC,
    "scale_up": {"rate": "3.6 Tb/s", "delay": "1 us"},
}
CLOS = {"kind": "leaf-spine", "leaves": 2, "gpus_per_leaf": 2, "spines": 1, "oversubscription": 4, "nic": NIC}
CHAIN = {
    "kind": "graph",
    "gpus": ["a; b", "no", "<c>"],
    "links": [{"a": "a; b", "b": "no", **NIC}, {"a": "no", "b": "<c>", "rate": "100 Gb/s", "delay": "1 ms"}],
}
UNSTRETCHED = collective("all_reduce", 4, MIB, scale={"time": 1})  # its steps are 7 us long
UNSCALED = {"scale": {"bytes": 1}}
SCENARIOS = {case.name: case.scenario for case in TEXTBOOK} | {
    "values": star(5, steps(*EVERY_ALGORITHM)),
    "broadcast": star(4, whole("broadcast", "1 GB", "ring")),
    "rail-only": {"fabric": RAIL, "workload": steps(send(0, 3), send(1, 3))},
    "rail with spines": {"fabric": RAIL | {"spines": 1}, "workload": steps(send(0, 3))},
    "oversubscribed": {"fabric": CLOS, "workload": steps(send(0, 2), send(1, 3))},
    "ecmp": {"fabric": CLOS | {"gpus_per_leaf": 3, "spines": 3}, "workload": whole("all_to_all", "1 GB", "direct")},
    "chain": {"fabric": CHAIN, "workload": steps({"compute": "30 ms", "ranks": [0]}, send(0, 2))},
    "compute only": star(2, steps({"compute": "30 ms"})),
    "llm": star(4, {"kind": "llm", "model": "llama-3.1-8b", "buckets": 2, "overlap": False}),
    "llm overlapped": star(4, {"kind": "llm", "model": "llama-3.1-8b", "buckets": 2}),
    "gloo latency": star(4, whole("all_reduce", "64 B", "gloo"), **UNSCALED),
    "gloo reduce-scatter": star(4, whole("reduce_scatter", "8 MiB", "gloo"), **UNSCALED),
    "gloo at distance": "gloo-at-distance",
    "lossy": {"fabric": CLOS | {"nic": NIC | {"loss": "2%"}}, "workload": steps(send(0, 2)), "scale": {"bytes": 1000}},
    "unstretched": UNSTRETCHED.scenario,
    **{
        f"{algorithm} at {factor}": collective(
            "all_reduce", 8, 16 * MIB, algorithm=algorithm, scale={"bytes": 16, "time": factor}, iterations=1
        ).scenario
        for algorithm in ("ring", "direct")
        for factor in (1, 1000)
    },
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return run_all(SCENARIOS, tmp_path_factory.mktemp("accuracy"), {"iterations": 1, "warmup": 0})


@pytest.mark.parametrize("case", TEXTBOOK, ids=lambda case: case.name)
def test_collectives_take_the_textbook_time_on_netem(runs, case):
    result = runs[case.name]
    assert time_s(result) == within_two_per_cent_above(case.textbook_s)
    assert (result.summary["engine"], result.summary["link_backend"]) == ("virtual", "netem")
    assert (result.summary["drops"], result.summary["retransmits"]) == (0, 0)


@pytest.mark.parametrize("case", [case for case in TEXTBOOK if case.sent_bytes[1] > MIB], ids=lambda case: case.name)
def test_the_links_carry_the_bytes_of_the_plan(runs, case):
    assert 0 < counter_error(case, table(runs[case.name].folder / "links.csv"), iterations=1) < 0.005  # gloo's headers


def test_every_algorithm_gives_right_values_on_awkward_groups_and_sizes(runs):
    result = runs["values"]
    assert result.verdict == "valid", result.summary["reasons"]
    assert len({row["collective"] for row in table(result.folder / "collectives.csv")}) == len(EVERY_ALGORITHM)
    assert all("values correct" in (result.folder / f"logs/rank-{rank}.log").read_text() for rank in range(5))


@pytest.mark.parametrize(
    ("name", "right_s"),
    [
        ("broadcast", (4 + 2) / 4 * 0.02 + 3 * ALPHA_S),
        ("rail-only", 0.04),  # gpu0's message is relayed by gpu1, whose NIC then carries both
        ("rail with spines", 0.02),
        ("oversubscribed", 0.08),  # two flows on one uplink of 200 Gb/s
        ("chain", 0.03 + 0.08 + 0.001),
        ("compute only", 0.03),
    ],
)
def test_fabrics_and_steps_take_the_time_worked_out_by_hand(runs, name, right_s):
    assert time_s(runs[name]) == within_two_per_cent_above(right_s)


def test_packets_take_the_planned_routes(runs):
    hops = [("gpu0", "server0"), ("server0", "gpu1"), ("gpu1", "rail1"), ("rail1", "gpu3")]
    assert carried(runs["rail-only"]) == pytest.approx(dict(zip(hops, (1e9, 1e9, 2e9, 2e9), strict=True)), rel=0.002)
    assert ("spine0", "rail1") in carried(runs["rail with spines"])
    for row in table(runs["ecmp"].folder / "links.csv"):
        assert int(row["bytes"]) == pytest.approx(int(row["planned_bytes"]), rel=0.005)


def test_each_flow_is_timed(runs):
    flows = table(runs[TEXTBOOK[3].name].folder / "flows.csv")
    assert [float(flow["fct_s"]) for flow in flows] == [within_two_per_cent_above(ALPHA_S + 64 * MIB * BETA_S)] * 12


def test_gradients_are_exposed_or_overlapped(runs):
    plain, overlapped = runs["llm"].summary, runs["llm overlapped"].summary
    ring_s = 2 * 3 / 4 * 2 * 8_030_261_248 * BETA_S
    assert plain["exposed_comm_time_s"] == pytest.approx(ring_s, rel=0.02)
    # The first bucket, half of the parameters, is full after the head and 16 of the 32 layers.
    layer_s = (2 * 4096 * 218_103_808 + 2 * 4096**3) / (0.58 * 989e12)
    head_s = 2 * 4096 * 128256 * 4096 / (0.58 * 989e12)
    before_s = 32 * layer_s + head_s + 2.1 * (head_s + 16 * layer_s)
    assert time_s(runs["llm overlapped"]) == within_two_per_cent_above(before_s + ring_s)
    assert overlapped["compute_time_s"] == pytest.approx(plain["compute_time_s"], rel=1e-4)


def test_gloos_own_all_reduce_pays_twice_the_textbook_latency(runs):
    assert time_s(runs["gloo latency"]) == within_two_per_cent_above(2 * 6 * ALPHA_S)
    assert runs["gloo latency"].summary["fct_s"]["count"] == 0
    assert len(table(runs["gloo latency"].folder / "collectives.csv")) == 1


def test_gloos_own_reduce_scatter_moves_double_and_the_report_says_why(runs):
    result = runs["gloo reduce-scatter"]
    assert carried(result)["gpu2", "rail0"] == pytest.approx(12 * MIB, rel=0.001)
    assert "reduce-scatter is a whole all-reduce" in result.report.read_text()
    assert time_s(result) == pytest.approx(result.summary["predicted"]["flow"]["iteration_time_s"], rel=0.03)


def test_gloos_window_sets_the_time_at_distance(runs):
    assert time_s(runs["gloo at distance"]) == within_two_per_cent_above(0.440)
    assert "window limits all_reduce" in runs["gloo at distance"].report.read_text()


def test_loss_that_was_asked_for_is_recorded_and_marked_qualitative(runs):
    summary = runs["lossy"].summary
    assert time_s(runs["lossy"]) > 0.04
    assert summary["drops"] > 0
    assert summary["retransmits"] > 0
    assert "qualitative" in summary["notes"][-1]


@pytest.mark.parametrize("algorithm", ["ring", "direct"])
def test_the_verdicts_estimate_covers_what_the_machine_adds(runs, algorithm):
    unstretched, stretched = (runs[f"{algorithm} at {factor}"].summary for factor in (1, 1000))
    added = unstretched["iteration_time_s"]["mean"] / stretched["iteration_time_s"]["mean"] - 1
    assert 0.002 < added <= unstretched["evidence"]["iteration_error"]


def test_unstretched_time_is_inconclusive_here_too(runs):
    assert runs["unstretched"].summary["iteration_time_s"]["median"] > 1.03 * UNSTRETCHED.textbook_s
    assert runs["unstretched"].verdict == "inconclusive"
    assert "could not keep up at a time factor of 1" in runs["unstretched"].summary["reasons"][0]
