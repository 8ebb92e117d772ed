"""Real ranks over the NICs and switches of RoCE and Ultra Ethernet, in virtual time."""

import pytest

import stepwire
from benchmarks.roce import flows_by_iteration, measured_fcts
from tests.support import roce_cases
from tests.support.command import table
from tests.support.fabrics import all_reduce, rail, sending, sites
from tests.support.roce_cases import S, counts_of, link, long_link, on_graph, victim
from tests.support.transport_forms import PLUG_INS
from tests.support.uec_cases import CASES, uec_errors, uec_scenario
from tests.virtual.shared_boot import carried, run_all, time_s

pytestmark = pytest.mark.virtual

NIC = {"rate": "400 Gb/s", "delay": "1 us"}
CLOS = {"kind": "leaf-spine", "leaves": 2, "gpus_per_leaf": 2, "spines": 2, "nic": NIC}
ONCE = {"warmup": 0, "iterations": 1}
FORMS = roce_cases.closed_forms(shrink=10)
MARKED = victim(10_000, congestion_control="dcqcn", switch_buffer="2 MiB") | {"iterations": 2}
SHORT_BEHIND_LONG = on_graph([link("h0", "s"), link("s", "h1")], [(0, 1), (0, 1)], 10_000)
SHORT_BEHIND_LONG["workload"]["flows"][1] |= {"size": "501000 B", "start": "100 us"}
CIRCUITS = rail(4, 2) | {"kind": "ocs", "ocs": {"switch_time": "1 ms"}}
PAIRINGS = [{"op": "all_reduce", "size": "100 MB", "groups": each} for each in ([[0, 2], [4, 6]], [[0, 4], [2, 6]])]
TRIMMED = all_reduce(CLOS | {"oversubscription": 2}, "8 MB", algorithm="direct") | ONCE
TRIMMED["transport"] = {"kind": "uec", "queue": "40 kB"}
OWN_DCQCN = {"congestion_control": f"{PLUG_INS}/dcqcn_plug_in.py:Dcqcn"}
SCENARIOS = {name: form.scenario for name, form in FORMS.items()} | {
    "marked": MARKED | {"scale": {"bytes": 2004}},
    "again": MARKED | {"scale": {"bytes": 2004}},
    "finer": MARKED | {"scale": {"bytes": 167}},
    "short behind long": SHORT_BEHIND_LONG,
    "little headroom": long_link(5000, 300_000, delay_s=40e-6),
    "sprayed": all_reduce(CLOS | {"uplink": {"loss": "1%"}}, "40 MB")
    | ONCE
    | {"transport": {"kind": "roce", "routing": "spray"}},
    "gloo": all_reduce(rail(2, 2) | {"nic": NIC | {"loss": "0.2%"}}, "4 MB", algorithm="gloo")
    | ONCE
    | {"transport": "roce"},
    "circuits": {
        "fabric": CIRCUITS,
        "workload": {"kind": "steps", "steps": PAIRINGS},
        "transport": "roce",
        "iterations": 1,
    },
    "detour": sending(CLOS, (0, 2, "100 MB"), (1, 3, "100 MB"), **ONCE)
    | {"transport": {"kind": "roce", "routing": "spray", "congestion_control": "none"}}
    | {"events": [{"kind": "down", "link": ["leaf0", "spine0"], "at": "1 ms", "reroute_after": "100 us"}]},
    "background": sending(sites(1, rate="400 Gb/s"), (0, 2, "150 MB"), **ONCE)
    | {"transport": {"kind": "roce", "congestion_control": "none"}}
    | {"background": [{"src": 1, "dst": 3, "rate": "100 Gb/s"}]},
    "best-effort": all_reduce(rail(3) | {"nic": NIC | {"loss": "1%"}}, "60 MB")
    | {"transport": "best-effort", "iterations": 1},
    "trimmed": TRIMMED,
    "trimmed again": TRIMMED,
    "uec incast": uec_scenario(CASES["incast-8"]),
    "plug-in": MARKED | {"scale": {"bytes": 2004}, "transport": MARKED["transport"] | OWN_DCQCN},
    "failing plug-in": roce_cases.incast(1, 1000, congestion_control=f"{PLUG_INS}/halting_plug_in.py:Failing"),
    "deadlock": roce_cases.ring_of_switches(),
    "gloo by packets": {
        "fabric": rail(4, 2) | {"kind": "ocs", "ocs": {"switch_time": "100 us", "policy": "rotor"}, "packet": NIC},
        "workload": {"kind": "collective", "op": "broadcast", "size": "1 MB", "algorithm": "gloo"},
        "scale": {"bytes": 16},
        **ONCE,
    },
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return run_all(SCENARIOS, tmp_path_factory.mktemp("roce"), {})


def values_were_checked(result):
    return all("values correct" in path.read_text() for path in result.folder.glob("logs/rank-*.log"))


@pytest.mark.parametrize("name", FORMS)
def test_closed_forms(runs, name):
    form, result = FORMS[name], runs[name]
    assert (result.verdict, result.summary["drops"], result.summary["link_backend"]) == ("valid", 0, "roce")
    assert roce_cases.fct_of(form, measured_fcts(result)) == pytest.approx(form.fct_s, rel=form.tolerance)


def test_the_results_say_where_a_pause_began_and_whom_it_reached(runs):
    result = runs["victim"]
    origin = result.summary["roce"]["origins"][0]
    assert (origin["port"], origin["senders"], origin["victims"]) == (["b", "h3"], 4, [[0, 2]])
    reached = {tuple(each["port"]) for each in origin["reached"]}
    assert reached == {("h0", "a"), ("h1", "a"), ("a", "b"), ("h4", "b"), ("h5", "b"), ("h6", "b")}
    local = next(row for row in table(result.folder / "roce_ports.csv") if row["src"] == "h4")
    # It may send a quarter of the time, until its last bytes are in the switch. That holds under 150 kB of its 2 MB.
    assert 0.75 - 2 * 0.15 / 2 < float(local["paused_s"]) / time_s(result) < 0.75
    page = result.report.read_text()
    assert all(f'data-plot="{name}"' in page for name in ("pause-spread", "pauses", "signals"))
    assert "but were paused too: rank 0 to rank 2" in page


def test_links_count_the_payload_that_they_carried(runs):
    assert carried(runs["8 to 1"])["s", "h8"] == pytest.approx(8 * 1000 * 1002, rel=2e-3)


def test_a_repeat_is_identical_and_another_byte_factor_agrees(runs):
    first, again, finer = (runs[name] for name in ("marked", "again", "finer"))
    assert min(first.summary["roce"][key] for key in ("pauses", "marks", "cnps")) > 0
    assert counts_of(again) == counts_of(first)

    def fcts_s(result):
        return [fct_s for flows in flows_by_iteration(result) for *_, fct_s in sorted(flows)]

    assert fcts_s(again) == pytest.approx(fcts_s(first), abs=first.summary["transport"]["tick_s"] / 2)
    assert fcts_s(finer) == pytest.approx(fcts_s(first), rel=0.02)


def test_rates_and_counts_are_recorded_over_time(runs):
    rows = [row for row in table(runs["marked"].folder / "roce.csv") if row["iteration"] == "0"]
    marks = [int(row["marks"]) for row in rows]
    assert len(rows) > 50
    assert marks == sorted(marks) != [marks[0]] * len(marks)
    assert 0.9e9 < min(float(row["lowest_rate_bps"]) for row in rows if row["lowest_rate_bps"]) < 25e9
    assert 'data-plot="rates"' in runs["marked"].report.read_text()


def test_with_a_queue_pair_for_each_flow_a_short_one_passes_a_long_one(runs):
    short_s, long_s = sorted(fct_s for _, fct_s in measured_fcts(runs["short behind long"]))
    assert (short_s, long_s) == pytest.approx((1000 * S + 2e-6, 10_500 * S + 2e-6), rel=0.01)


@pytest.mark.parametrize("name", ["little headroom", "sprayed", "gloo"])
def test_results_are_exact_though_packets_are_lost(runs, name):
    summary = runs[name].summary
    assert (summary["verdict"], summary["roce"]["delivered"]) == ("valid", 1)
    assert min(summary["drops"], summary["retransmits"]) > 0
    assert values_were_checked(runs[name])


def test_queue_pairs_lose_nothing_across_dark_circuits(runs):
    summary = runs["circuits"].summary
    assert time_s(runs["circuits"]) == pytest.approx(2 * (1e-3 + 100e6 * 8 / 400e9), rel=0.01)
    assert (summary["drops"], summary["retransmits"], summary["reconfigurations_per_iteration"]) == (0, 0, 2)


def test_sprayed_traffic_goes_round_a_cut(runs):
    """Half is through after 1 ms. What was sent into the cut is sent again, and the rest takes the one spine left."""
    assert time_s(runs["detour"]) == pytest.approx(1e-3 + 100e6 * 8 / 400e9, rel=0.03)
    assert runs["detour"].summary["drops"] > 0


def test_a_background_flow_takes_its_rate(runs):
    (flow,) = runs["background"].summary["background"]
    assert time_s(runs["background"]) == pytest.approx(150e6 * 8 / 300e9, rel=0.02)
    assert flow["sent_bytes"] == pytest.approx(100e9 / 8 * 4e-3, rel=0.02)
    assert 0 < flow["sent_bytes"] - flow["delivered_bytes"] < 2 * 32 * 2**20 / 9  # at most its share of two switches


def test_best_effort_reports_what_arrived_beside_each_fct(runs):
    result = runs["best-effort"]
    shares = [float(row["delivered"]) for row in table(result.folder / "flows.csv")]
    assert (result.verdict, result.summary["retransmits"]) == ("valid", 0)
    assert shares == pytest.approx([0.99**2] * 12, abs=0.01)  # five standard deviations
    assert result.summary["roce"]["delivered"] == pytest.approx(sum(shares) / 12)
    assert "not checked" in (result.folder / "logs/rank-0.log").read_text()


def test_an_all_reduce_is_exact_under_trimming_and_spraying_and_repeats(runs):
    first, again = runs["trimmed"], runs["trimmed again"]
    assert (first.verdict, values_were_checked(first)) == ("valid", True)
    assert first.summary["retransmits"] >= first.summary["roce"]["trims"] > 100
    assert min(carried(first)["leaf0", spine] for spine in ("spine0", "spine1")) > 2e6
    assert counts_of(again) == counts_of(first)


def test_an_incast_takes_as_long_as_in_the_consortiums_simulator_and_its_windows_are_recorded(runs):
    result = runs["uec incast"]
    errors = uec_errors(CASES["incast-8"], [fct_s for _, fct_s in measured_fcts(result)])
    assert abs(errors["mean"]) < 0.05 and abs(errors["longest"]) < 0.10
    rows = table(result.folder / "roce.csv")
    assert int(rows[-1]["trims"]) == result.summary["roce"]["trims"] == pytest.approx(282, rel=0.1)
    assert table(result.folder / "roce_ports.csv")[0]["dst"] == "h0"
    # Eight windows together hold a bandwidth-delay product and a queue of about as much.
    assert 4096 * 0.99 < float(rows[len(rows) // 2]["lowest_window_bytes"]) < 2 * 116_896 / 8
    assert 'data-plot="windows"' in result.report.read_text()


def test_dcqcn_as_a_plug_in_gives_the_built_in_ones_packets(runs):
    assert counts_of(runs["plug-in"]) == counts_of(runs["marked"])


def test_a_plug_in_that_fails_only_in_the_run_ends_it_with_its_line(runs):
    assert runs["failing plug-in"].verdict == "failed"
    assert "Failing failed at line 26 (ValueError: in the data plane)" in runs["failing plug-in"].summary["reasons"][0]


def test_a_deadlock_fails_the_run_and_is_named(runs):
    assert runs["deadlock"].verdict == "failed"
    assert "s0 -> s1 -> s2 -> s3 -> s4 -> s0" in runs["deadlock"].summary["reasons"][0]


def test_ranks_that_only_receive_can_connect_over_the_packet_network(runs):
    assert runs["gloo by packets"].summary["iterations"] == 1


def test_training_goes_on_over_a_fabric_that_loses_gradients(tmp_path):
    result = stepwire.run(stepwire.load("best-effort", {"iterations": 8}), out=tmp_path, engine="virtual")
    assert (result.verdict, result.summary["retransmits"] < result.summary["drops"]) == ("valid", True)
    assert 0.96 < result.summary["roce"]["delivered"] < 0.995
    assert result.summary["loss"]["last"] < result.summary["loss"]["first"] - 0.5
