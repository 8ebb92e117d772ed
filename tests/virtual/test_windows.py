"""NCCL's credits and time-outs, and TCP's limits on sockets, over real packets."""

import pytest

from stepwire.testbed.scenario import budgets
from tests.support import nccl_cases
from tests.support.command import table
from tests.support.nccl_cases import MIB, all_reduce, pipeline
from tests.support.real_gpus import best_s, call, servers
from tests.testbed.test_windows import TIMEOUT_S, blink, cut, passing
from tests.virtual.shared_boot import run_all, time_s

pytestmark = pytest.mark.virtual
RING, SENDS = all_reduce(1000, 512 * MIB), pipeline(400, sequence=1024)


def on_two_planes(scenario):
    """The message takes a circuit, so its pair has no route on the packet network."""
    nic = {"rate": "10 Gb/s", "delay": "1 us"}
    circuits = {"kind": "ocs", "ocs": {"switch_time": "1 us", "ports_per_gpu": 1}, "nic": nic, "packet": nic}
    return scenario | {"fabric": servers(2, 1, **circuits, interconnect="sockets")}


SCENARIOS = {
    "ring": RING.scenario,
    "sends": SENDS.scenario,
    "sends over RoCE": SENDS.scenario | {"transport": "roce"},
    "sockets": nccl_cases.gloo_message(10, 10),
    "one connection": nccl_cases.gloo_message(0.1, 10, "32 MiB"),
    "sockets on circuits": on_two_planes(nccl_cases.gloo_message(0.1, 10, "32 MiB")),
    "together": call(servers(4, 1), "all_to_all"),
    "passing": passing(),
    "credits passing": call(nccl_cases.two_sites(100, servers=2), size="250 MB"),
    "sends crossing": nccl_cases.sends_across(25),
    "cut": cut("50 ms", "128 MiB"),
    "blink": blink("1 ms"),
    "abort": cut("2 s", "128 MiB", nccl={"ib_timeout": 14}),
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return run_all(SCENARIOS, tmp_path_factory.mktemp("windows"), {"warmup": 0, "iterations": 1})


@pytest.mark.parametrize(("name", "case"), [("ring", RING), ("sends", SENDS), ("sends over RoCE", SENDS)])
def test_a_sender_moves_one_window_in_a_round_trip(runs, name, case):
    assert time_s(runs[name]) == pytest.approx(case.law_s, rel=0.03)
    assert "values correct" in (runs[name].folder / "logs/rank-1.log").read_text()


def test_a_run_says_what_to_set(runs):
    assert runs["ring"].summary["nccl_tuning"]["variables"] == {"NCCL_BUFFSIZE": str(128 * MIB)}
    assert "export NCCL_BUFFSIZE=134217728" in runs["ring"].report.read_text()


def test_the_kernel_holds_gloo_to_a_window_and_to_a_rate(runs):
    assert time_s(runs["sockets"]) == pytest.approx(0.532, rel=0.05)
    for name in ("one connection", "sockets on circuits"):
        assert time_s(runs[name]) == pytest.approx(32 * MIB * 8 / 5e9, rel=0.02)


def test_messages_that_share_a_nic_end_together(runs):
    fcts_s = [float(row["fct_s"]) for row in table(runs["together"].folder / "flows.csv")]
    assert len(fcts_s) == 12
    assert min(fcts_s) > 0.97 * max(fcts_s)


def test_a_send_passes_the_gradients(runs):
    rows = table(runs["passing"].folder / "flows.csv")
    send_s, gradients_s = (
        max(float(r["fct_s"]) for r in rows if ("send" in r["collective"]) == each) for each in (1, 0)
    )
    assert send_s < gradients_s / 8
    assert time_s(runs["passing"]) == pytest.approx(runs["passing"].summary["best"]["iteration_time_s"], rel=0.02)


def test_credits_pass_the_data_that_their_sender_has_for_its_own_site(runs):
    round_trips = 1.5 * 250e6 / nccl_cases.RING_WINDOW
    assert time_s(runs["credits passing"]) == pytest.approx(round_trips * 2 * nccl_cases.one_way_s(100), rel=0.05)


def test_a_job_with_many_slices_is_predicted_as_measured_where_credits_wait_behind_sends(runs, monkeypatch):
    monkeypatch.setattr(budgets, "SLICES", 0)
    assert best_s(SCENARIOS["sends crossing"]) == pytest.approx(time_s(runs["sends crossing"]), rel=0.02)


def test_a_cut_that_ends_within_a_window_needs_no_time_out(runs):
    sending_s = 16 * MIB * 8 / (0.97 * 10e9)
    assert time_s(runs["blink"]) == pytest.approx(sending_s + 0.001, rel=0.03)


def test_a_short_cut_costs_one_time_out_and_a_long_one_aborts(runs):
    assert runs["cut"].summary["iteration_time_s"]["median"] == pytest.approx(TIMEOUT_S, rel=0.03)
    assert runs["abort"].verdict == "failed"
    assert runs["abort"].summary["reasons"][0].startswith("NCCL aborts the job")
