"""NCCL's windows and time-outs, and TCP's limits on sockets, against values worked out from round trips."""

import json
from unittest.mock import patch

import pytest

import stepwire
from stepwire.testbed.predict.solvers.solvers import solvers_for
from stepwire.testbed.run.scaling.distortion import Distortion
from stepwire.testbed.scenario import budgets
from tests.support import nccl_cases
from tests.support.command import stepwire_cli
from tests.support.nccl_cases import MIB, NIC_BYTES_S, all_reduce, one_way_s, pipeline, two_sites, with_variables
from tests.support.real_gpus import best_s, call, job, servers

TIMEOUT_S = 4.096e-6 * 2**20


def only_the_formula():
    return patch.multiple(budgets, SLICES=0, MAX_SLICES=0)


def times_s(scenario, **more):
    return {
        name: each["iteration_time_s"] for name, each in stepwire.predict(scenario, **more).summary["predicted"].items()
    }


@pytest.mark.parametrize("km", [1, 4, 10, 35, 100, 2000])
@pytest.mark.parametrize("make", [all_reduce, pipeline])
def test_both_models_move_a_window_in_a_round_trip_or_else_fill_the_link(make, km):
    case = make(km)
    assert times_s(case.scenario) == pytest.approx({"alpha_beta": case.law_s, "flow": case.law_s}, rel=0.05)


def test_the_packet_model_waits_for_credit():
    case = all_reduce(1000, 512 * MIB)
    found = times_s(case.scenario | {"transport": "roce", "warmup": 0, "iterations": 1}, model="packet")
    assert found["packet"] == pytest.approx(case.law_s, rel=0.03)


@pytest.mark.parametrize("km", [100, 1000])
def test_the_formula_for_many_slices_agrees_with_following_each(km):
    scenario = call(two_sites(km, servers=2), size="1000 MB")
    with only_the_formula():
        by_formula_s = best_s(scenario)
    assert by_formula_s == pytest.approx(best_s(scenario), rel=0.03)


@pytest.mark.parametrize("fold", [True, None])
def test_a_large_ring_across_sites_is_held_to_its_channels_folded_or_not(fold):
    """Eight rails have 16 channels of 4 MiB, which carry all but one piece of the buffer."""
    scenario = call(two_sites(2000, servers=16, each=8), "all_gather", "8 GiB") | {"fold": fold}
    assert best_s(scenario) == pytest.approx(8192 * 255 / 256 / 64 * 2 * one_way_s(2000), rel=0.03)


@pytest.mark.parametrize(
    ("make", "nccl", "times_wider"),
    [
        (all_reduce, {"buffsize": "8 MiB"}, 2),
        (all_reduce, {"buffsize": 2097152}, 0.5),
        (all_reduce, {"max_nchannels": 2}, 0.5),
        (all_reduce, {"min_nchannels": 8}, 2),
        (all_reduce, {"p2p_net_chunksize": "512 KiB"}, 1),
        (pipeline, {"buffsize": "64 MiB"}, 1),
        (pipeline, {"p2p_net_chunksize": "256 KiB"}, 2),
        (pipeline, {"p2p_net_chunksize": "64 MiB"}, 4),  # a slot is at most an eighth of buffsize
        (pipeline, {"nchannels_per_net_peer": 3}, 2),  # NCCL rounds it up to a power of two
    ],
)
def test_each_variable_widens_only_its_own_window(make, nccl, times_wider):
    case = make(1000)
    assert best_s(case.scenario | {"nccl": nccl}) == pytest.approx(case.law_s / times_wider, rel=0.04)


@pytest.mark.parametrize("case", [all_reduce(100), all_reduce(2000), pipeline(10), pipeline(2000)])
def test_the_advised_variables_fill_the_link_and_give_the_promised_time(case):
    advice = stepwire.predict(case.scenario).summary["nccl_tuning"]
    advised = stepwire.predict(with_variables(case.scenario, advice["variables"])).summary
    assert advised["best"]["iteration_time_s"] == advice["iteration_time_s"]
    assert advice["iteration_time_s"] == pytest.approx(case.at_full_rate_s, rel=0.02)
    assert best_s(case.scenario | {"nccl": "tuned"}) == pytest.approx(case.at_full_rate_s, rel=0.02)
    assert "nccl_tuning" not in advised


def test_the_advice_is_printed_as_exports_with_its_memory():
    """A round trip holds 476 MB, so each of four channels needs 128 MiB, at the sender's end and at the receiver's."""
    assert "export NCCL_BUFFSIZE=134217728\n" in stepwire_cli("predict", "nccl-at-distance").stdout
    advice = json.loads(stepwire_cli("predict", "nccl-at-distance", "--json").stdout)["nccl_tuning"]
    assert advice["gpu_memory_bytes"] == pytest.approx(4 * 2 * 128 * MIB, rel=0.05)


def test_nvls_is_turned_off_since_buffsize_does_not_widen_it():
    fabric = two_sites(1000, each=4)
    fabric["long_haul"]["rate"] = "1600 Gb/s"
    summary = stepwire.predict(call(fabric, size="4 GiB")).summary
    assert summary["picked"]["all_reduce"].startswith("NVLSTree")
    assert summary["nccl_tuning"]["variables"].keys() == {"NCCL_NVLS_ENABLE", "NCCL_BUFFSIZE"}
    assert summary["nccl_tuning"]["iteration_time_s"] < summary["best"]["iteration_time_s"] / 5


def test_nothing_is_advised_where_the_links_or_the_compute_decide():
    slow_link = two_sites(400)
    slow_link["long_haul"]["rate"] = "10 Gb/s"
    for scenario in (call(servers(2)), call(slow_link), job(two_sites(8), parallel={"pp": 2}, micro_batches=1)):
        assert "nccl_tuning" not in stepwire.predict(scenario).summary


def test_a_small_calls_narrow_buffer_does_not_hold_back_a_large_call():
    """LL has 2 MiB in flight and Simple 16. At 10 km the second is enough."""
    steps = [{"op": "all_reduce", "size": size} for size in ("1 KiB", "1 GiB")]
    scenario = {"fabric": two_sites(10), "workload": {"kind": "steps", "steps": steps}}
    assert best_s(scenario) == pytest.approx(2**30 / NIC_BYTES_S, rel=0.02)


def test_a_ring_of_single_gpus_hides_the_delay_of_each_hop():
    """Each of 30 steps sends for 69 ms, and the 10 ms on the way pass while the next slice is sent."""
    fabric = servers(16, 1, nic={"rate": "1 Gb/s", "delay": "5 ms"})
    assert best_s(call(fabric, size="128 MiB") | {"nccl": "tuned"}) == pytest.approx(
        30 * 8 * MIB * 8 / 0.97e9, rel=0.02
    )


def passing(**more):
    """The last stage's gradients, of several GB, reach its NIC just before its last send of 16 MiB."""
    model = {"model_type": "llama", "hidden_size": 8192, "intermediate_size": 28672, "num_hidden_layers": 4}
    model |= {"num_attention_heads": 64, "vocab_size": 1024}
    keys = {"parallel": {"dp": 2, "pp": 2}, "sequence": 1024, "micro_batches": 2, "buckets": 1, "blocking_sends": False}
    return job(servers(4, 1), model, **keys) | more


@pytest.mark.parametrize("nccl", ["default", "tuned", {"buffsize": "1 GiB"}])
def test_a_send_passes_a_long_message_at_its_nic(nccl):
    flows = stepwire.predict(passing(nccl=nccl)).flows
    longest_send_s = max(flow.fct_s for flow in flows if "send" in flow.collective)
    assert longest_send_s < max(flow.fct_s for flow in flows) / 8


def test_credits_pass_the_data_that_their_sender_has_for_its_own_site():
    """Each of the ring's four links carries 1.5 GB, and the two long ones a window in each round trip."""
    scenario = call(two_sites(100, servers=2), size="1000 MB")
    assert best_s(scenario) == pytest.approx(1.5e9 / (16 * 2**20) * 2 * one_way_s(100), rel=0.03)


def test_an_all_to_alls_messages_inside_a_site_do_not_hold_up_those_that_leave_it():
    """The long haul carries four quarters each way, and the windows are wide enough to fill it."""
    long_haul_s = 256 * MIB / NIC_BYTES_S
    assert long_haul_s < best_s(call(two_sites(10, servers=2), "all_to_all", size="256 MiB")) < 1.15 * long_haul_s


def cut(outage, size="1 GiB", **more):
    event = {"kind": "cut", "link": ["site0", "site1"], "at": "2 ms", "switch_time": outage, "detour": "100 km"}
    return call(two_sites(100), size=size) | {"events": [event], "warmup": 0, "iterations": 1} | more


@pytest.mark.parametrize(
    ("scenario", "model", "cost_s"),
    [
        (cut("50 ms"), "flow", TIMEOUT_S),
        (cut("50 ms", "128 MiB", transport="roce"), "packet", TIMEOUT_S),
        (cut("9 s"), "flow", 3 * TIMEOUT_S),
        (cut("100 ms", nccl={"ib_timeout": 14}), "flow", 2 * 4.096e-6 * 2**14),
        (cut("60 s", nccl={"ib_timeout": 22}), "flow", 4 * 4 * TIMEOUT_S),
        (cut("50 ms", transport={"kind": "roce", "timeout": "20 ms"}), "flow", 0.06),
        (cut("50 ms") | {"fabric": two_sites(100, interconnect="efa")}, "flow", 0.05),
    ],
)
def test_an_outage_lasts_until_the_first_retry_after_its_end(scenario, model, cost_s):
    (with_it_s,) = times_s(scenario, model=model).values()
    assert with_it_s - best_s(scenario | {"events": None}) == pytest.approx(cost_s, rel=0.03)


def blink(outage, **more):
    """One send on a slow link. Its window of 2 MiB takes 1.7 ms to leave."""
    fabric = servers(2, 1) | {"nic": {"rate": "10 Gb/s", "delay": "1 us"}}
    workload = {"kind": "steps", "steps": [{"op": "send", "src": 0, "dst": 1, "size": "16 MiB"}]}
    event = {"kind": "down", "link": ["rail0", "gpu1"], "at": "3 ms", "duration": outage}
    return {"fabric": fabric, "workload": workload, "events": [event], "warmup": 0, "iterations": 1} | more


@pytest.mark.parametrize("sharing", ["fifo", "max-min"])
@pytest.mark.parametrize(("outage", "cost_s"), [("1 ms", 0.001), ("3 ms", TIMEOUT_S)])
def test_a_connection_that_is_still_sending_at_the_repair_needs_no_time_out(outage, cost_s, sharing):
    """It only sends again what it sent while the link was down."""
    scenario = blink(outage, flow_model=sharing)
    assert best_s(scenario) - best_s(scenario | {"events": None}) == pytest.approx(cost_s, rel=0.03)


def test_a_cut_loses_the_last_message_that_is_still_in_the_fibre():
    """The message leaves within 0.1 ms, and is then 4.9 ms from the other site."""
    scenario = cut("50 ms") | {"fabric": two_sites(1000), "nccl": "tuned"}
    scenario["workload"] = {"kind": "steps", "steps": [{"op": "send", "src": 0, "dst": 1, "size": "1 MiB"}]}
    assert best_s(scenario) == pytest.approx(TIMEOUT_S, rel=0.01)


@pytest.mark.parametrize("scenario", [cut("31 s"), cut("5 s", nccl={"ib_retry_cnt": 1})])
def test_an_outage_that_outlasts_the_retries_aborts_the_job(scenario):
    assert stepwire.predict(scenario).summary["best"]["doubts"][0].startswith("NCCL aborts the job")


def test_a_cut_after_an_all_to_all_does_not_slow_it():
    event = {"kind": "down", "link": ["rail0", "gpu0"], "at": "1 s", "duration": "20 us"}
    scenario = call(servers(4, 1), "all_to_all", size="96 MiB") | {"events": [event], "iterations": 1}
    assert best_s(scenario) == pytest.approx(best_s(scenario | {"events": None}), rel=0.02)


def test_a_cut_that_no_message_meets_costs_nothing():
    steps = [{"compute": "100 ms"}, {"op": "all_reduce", "size": "64 MiB"}]
    scenario = cut("50 ms") | {"workload": {"kind": "steps", "steps": steps}}
    assert best_s(scenario) < 0.11


@pytest.mark.parametrize(("delay_ms", "gbps", "real_ms"), nccl_cases.GLOO_UNDER_NETEM)
def test_gloo_on_sockets_takes_what_it_took_on_real_machines(delay_ms, gbps, real_ms):
    real_s = pytest.approx(real_ms / 1e3, rel=0.1)
    assert times_s(nccl_cases.gloo_message(delay_ms, gbps)) == {"alpha_beta": real_s, "flow": real_s}


def test_a_wider_tcp_window_can_be_given():
    wider = {"fabric.interconnect": {"preset": "sockets", "tcp_window": "64 MB", "connection_rate": "100 Gb/s"}}
    assert best_s(nccl_cases.gloo_message(10, 10), wider) == pytest.approx(64 * MIB * 8 / 9.62e9 + 0.02, rel=0.01)


def test_sockets_do_not_fill_a_fast_nic_but_it_costs_the_same():
    plain, sockets = (
        stepwire.predict(call(servers(2, 1, **more))).summary for more in ({}, {"interconnect": "sockets"})
    )
    assert sockets["best"]["iteration_time_s"] == pytest.approx(2**33 / 25.5e9, rel=0.01)
    assert sockets["hardware"] == plain["hardware"]


def test_tcp_is_not_run_through_several_time_outs_since_it_doubles_each():
    with pytest.raises(stepwire.InputError, match=r"events: .*add transport: roce"):
        stepwire.check(cut("9 s"), engine="virtual")


def test_a_formula_has_a_doubt_where_credits_would_queue_behind_data():
    """Four GPUs fill the long haul both ways, so following each slice gives a third more."""
    scenario = call(two_sites(100, 2, 2), "all_to_all", "64 MiB")
    with only_the_formula():
        by_formula = stepwire.predict(scenario).summary["best"]
    assert best_s(scenario) > 1.2 * by_formula["iteration_time_s"]
    assert any("followed by a formula" in doubt for doubt in by_formula["doubts"])


def test_a_run_that_cuts_long_messages_for_others_takes_as_long_as_predicted():
    distortion = Distortion(stepwire.load("llama-sites"))
    assert distortion.overtaken
    solvers = solvers_for(distortion.scenario)._replace(overtaken=distortion.overtaken)
    assert solvers.simulate(distortion.scenario.plan).time_s == pytest.approx(best_s("llama-sites"), rel=0.005)


@pytest.mark.parametrize(
    ("rate", "senders", "is_doubted"), [(25, (0, 1), True), (25, (0,), False), (400, (0, 1), False)]
)
def test_the_formula_has_a_doubt_where_sends_cross_on_a_busy_link(rate, senders, is_doubted):
    """Following the slices shows whether credits wait."""
    scenario = nccl_cases.sends_across(rate, senders)
    with only_the_formula():
        best = stepwire.predict(scenario).summary["best"]
    assert (best_s(scenario) > 1.03 * best["iteration_time_s"]) == is_doubted
    assert any("by a formula" in text for text in best["doubts"]) == is_doubted


@pytest.mark.parametrize(
    "scenario", [nccl_cases.sends_across(25), call(two_sites(100, 2, 2), "all_to_all", "64 MiB")], ids=["sends", "call"]
)
def test_many_slices_are_still_followed_where_the_formula_would_be_wrong(scenario):
    with patch.object(budgets, "SLICES", 0):
        best = stepwire.predict(scenario).summary["best"]
    assert best["iteration_time_s"] == best_s(scenario)
    assert not any("by a formula" in text for text in best["doubts"])


def test_slices_that_are_too_much_work_are_followed_when_the_model_is_asked_for():
    scenario = nccl_cases.sends_across(25)
    with patch.multiple(budgets, SLICES=0, FLOW_WORK=10_000):
        quick, asked = (stepwire.predict(scenario, model=model).summary["best"] for model in (None, "flow"))
    assert quick["model"] == "flow"
    assert any("`predict --model flow` takes the time" in text for text in quick["doubts"])
    assert asked["iteration_time_s"] == best_s(scenario) > 1.03 * quick["iteration_time_s"]
