"""Real packets over circuits that go dark, against values worked out by hand. All of these runs share one boot."""

import pytest

from tests.support.closed_forms import BETA_S, NIC, alternating, on_circuits
from tests.support.command import table
from tests.virtual.shared_boot import carried, run_all, time_s, within_two_per_cent_above

pytestmark = pytest.mark.virtual

ALTERNATING = {
    "on demand": alternating("on-demand", 0.025, (0.010, 0.015)),
    "provisioned": alternating("provisioned", 0.025, (0.010, 0.015)),
    "provisioned, one hidden": alternating("provisioned", 0.040, (0.050, 0.005)),
    "one grouping": alternating("on-demand", 0.025, (0.010, 0.015), second=((0, 1), (2, 3))),
}


def whole(op, size="1 GB", algorithm="ring"):
    return {"kind": "collective", "op": op, "size": size, "algorithm": algorithm}


def with_fabric(scenario, **more):
    return scenario | {"fabric": scenario["fabric"] | more}


MIXED = [{"op": "all_reduce", "size": size, "groups": [[0, 1]]} for size in ("1 MB", "100 MB")]
SCALE_UP = {"gpus_per_server": 2, "scale_up": {"rate": "3.6 Tb/s", "delay": "500 ns"}}
ALL_TO_ALL = whole("all_to_all", algorithm="direct")
TWO_SENDS = {"kind": "steps", "steps": [{"op": "send", "src": 0, "dst": dst, "size": "1 GB"} for dst in (3, 1)]}
SCENARIOS = {name: case[0] for name, case in ALTERNATING.items()} | {
    "recovery": alternating("on-demand", 0.005, (0.010, 0.015), ocs={"link_recovery": "20 ms"})[0],
    "ring": on_circuits(3, whole("all_reduce"), "static"),
    "forwarding": on_circuits(5, ALL_TO_ALL, "static"),
    "decomposed": on_circuits(4, ALL_TO_ALL, "on-demand", 0.002),
    "rotor": on_circuits(4, whole("all_to_all", "32 MB", "direct"), "rotor", 10e-6, ports=1, ocs={"slot": "100 us"}),
    "hashed": on_circuits(2, whole("all_reduce"), "on-demand", ocs={"balance": "hash"}),
    "two rails": with_fabric(on_circuits(3, ALL_TO_ALL, "provisioned", 0.002, ports=1), **SCALE_UP),
    "behind a neighbour's": with_fabric(on_circuits(2, TWO_SENDS, "on-demand", 0.002), **SCALE_UP),
    "gloo": on_circuits(3, whole("all_gather", algorithm="gloo"), "on-demand"),
    "hybrid": with_fabric(
        on_circuits(2, {"kind": "steps", "steps": MIXED}, "on-demand", scale={"bytes": 10}),
        packet={"rate": "10 Gb/s", "delay": "1 us", "below": "1 MB"},
    ),
    "unmatched": with_fabric(
        on_circuits(4, whole("all_gather"), "on-demand", ports=1), packet=NIC | {"rate": "100 Gb/s"}
    ),
    "gloo by packet": with_fabric(on_circuits(3, whole("all_gather", algorithm="gloo"), "rotor", ports=1), packet=NIC),
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return run_all(SCENARIOS, tmp_path_factory.mktemp("circuits"), {"iterations": 1, "warmup": 1})


@pytest.mark.parametrize("name", ALTERNATING)
def test_switching_adds_what_its_policy_exposes(runs, name):
    _, right_s, stall_s = ALTERNATING[name]
    assert time_s(runs[name]) == within_two_per_cent_above(right_s)
    assert runs[name].summary["switching_stall_s"] == pytest.approx(stall_s, abs=1e-4)
    assert runs[name].summary["reconfigurations_per_iteration"] == (2 if stall_s else 0)


@pytest.mark.parametrize(
    ("name", "right_s"),
    [
        ("recovery", ALTERNATING["on demand"][1]),
        ("ring", 2 * (4 / 3) * 1e9 * BETA_S),  # one way round, on one of two ports
        ("forwarding", 3 * 2 * 0.2e9 * BETA_S),  # each circuit of a ring of five carries three pieces each way
        ("decomposed", 0.75e9 * BETA_S + 2 * 0.002),  # three matchings in two waves, with the NIC always full
        ("hashed", 2 * 1e9 * BETA_S),  # one connection, so one of the two circuits
        ("hybrid", 1e6 * 8 / 10e9 + 100e6 * BETA_S),
        ("unmatched", 0.75e9 * 8 / 100e9),
    ],
)
def test_circuits_carry_what_was_worked_out_by_hand(runs, name, right_s):
    assert time_s(runs[name]) == within_two_per_cent_above(right_s)


@pytest.mark.parametrize("name", SCENARIOS)
def test_nothing_is_lost_and_the_model_agrees(runs, name):
    summary = runs[name].summary
    assert time_s(runs[name]) == pytest.approx(summary["predicted"]["flow"]["iteration_time_s"], rel=0.03)
    assert (summary["drops"], summary["retransmits"]) == (0, 0)
    for row in table(runs[name].folder / "links.csv"):
        assert int(row["bytes"]) == pytest.approx(int(row["planned_bytes"]), rel=0.01, abs=1e6)


def test_a_rotor_holds_traffic_until_its_slot(runs):
    # A pair's 8 MB take 160 us at 400 Gb/s, so two of its 100 us slots, which come round every 330 us.
    flows = table(runs["rotor"].folder / "flows.csv")
    assert [int(flow["bytes"]) for flow in flows] == [8_000_000] * 12
    assert all(330e-6 + 60e-6 < float(flow["fct_s"]) < 3 * 330e-6 for flow in flows)
    assert {round(float(row["duration_s"]), 6) for row in table(runs["rotor"].folder / "switchings.csv")} == {10e-6}


def test_small_messages_take_the_packet_network(runs):
    moved = carried(runs["hybrid"])
    assert (moved["gpu0", "packet"], moved["gpu0", "ocs0"]) == pytest.approx((1e6, 100e6), rel=0.03)


def test_each_switching_is_recorded_and_reported(runs):
    rows = table(runs["provisioned"].folder / "switchings.csv")
    stalls_ms = {row["circuits"]: round(1e3 * float(row["stall_s"])) for row in rows}
    assert stalls_ms == {"gpu0-gpu1x2": 10, "gpu2-gpu3x2": 10, "gpu0-gpu2x2": 15, "gpu1-gpu3x2": 15}
    assert [float(row["duration_s"]) for row in rows] == pytest.approx([0.025] * 4, rel=1e-3)
    page = runs["provisioned"].report.read_text()
    assert all(words in page for words in ("circuit between ranks", "transceivers", "$583"))
    assert all("circuit between ranks" in runs[name].report.read_text() for name in ("ring", "one grouping", "rotor"))


def test_a_message_that_needs_a_circuit_leaves_behind_one_of_the_same_moment_that_does_not(runs):
    """Both cross the scale-up link to rank 1, which forwards the first to rank 3."""
    result = runs["behind a neighbour's"]
    right_s = 8e9 / 3.6e12 + 1e9 * BETA_S
    assert time_s(result) == within_two_per_cent_above(right_s)
    assert result.summary["best"]["iteration_time_s"] == pytest.approx(right_s, rel=1e-3)
