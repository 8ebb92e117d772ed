"""The contract that netem and the delay line both keep. Most cases are failures reported of other emulators.

In virtual time a value must be right. In real time it must be physically possible, and not absurd.
"""

import os

import pytest

from stepwire.emulator.engines.live import Live
from tests.emulator.link_contract.suite import measure, overtaken

TARGETS = [
    pytest.param((engine, backend), id=f"{backend}-{engine}", marks=getattr(pytest.mark, engine))
    for engine in ("live", "virtual")
    for backend in ("netem", "delay-line")
]


@pytest.fixture(scope="module", params=TARGETS)
def found(request, tmp_path_factory):
    engine, backend = request.param
    if request.param == ("live", "netem") and not Live().has_netem():
        pytest.skip("this kernel lacks netem (sch_netem)")
    return measure(engine, backend, tmp_path_factory.mktemp("contract")) | {"exact": engine == "virtual"}


def assert_takes(found, measured_s, right_s):
    # Half a per cent in virtual time covers the sender's own clock reads, which cost a few microseconds each.
    assert right_s * 0.999 <= measured_s <= right_s * (1.005 if found["exact"] else 1.9)


@pytest.mark.live
def test_frames_that_several_processors_send_keep_their_order(tmp_path):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("one processor cannot reorder frames")
    assert overtaken("netem" if Live().has_netem() else "tbf", "ordered", 100_000, tmp_path) == 0


def test_a_new_fabric_carries_its_very_first_frames(found):
    assert found["first_frames"] == [True] * 6


def test_a_window_that_tcp_has_closed_is_counted(found):
    assert found["closed_windows"] == [0, 1]


def test_delay_counts_twice_in_a_round_trip(found):
    assert_takes(found, found["round_trip"], 0.040)


def test_delay_applies_to_each_link_from_the_first_packet_and_after_a_change(found):
    assert_takes(found, found["through_a_switch"]["first"], 0.040)
    assert_takes(found, found["through_a_switch"]["changed"], 0.100)


def test_a_long_delay_loses_nothing(found):
    assert found["long_delay"] == 4000


def test_one_flow_fills_a_long_link(found):
    assert_takes(found, 1 / found["long_fat_pipe"], 1 / 100e6)


def test_a_finite_buffer_bounds_the_queue_and_counts_its_drops(found):
    result = found["finite_buffer"]
    # 125 kB is 100 ms at 10 Mb/s, and the limit is in whole frames of 1.2 ms.
    assert result["round_trip"] == pytest.approx(0.120, abs=0.0024 if found["exact"] else 0.04)
    assert result["lost"] > 0
    assert result["drops"] == [result["lost"], 0]


def test_a_buffer_does_not_borrow_room_from_the_frames_in_flight(found):
    # 100 leave while the 200 are offered, and 50 wait.
    assert found["shallow_buffer_at_distance"] == pytest.approx(150, abs=2 if found["exact"] else 25)


def test_frames_are_marked_from_the_threshold_on(found):
    marks, first = found["marking"], found["marking"].index(3)
    assert marks == [2] * first + [3] * (80 - first)
    assert first == pytest.approx(52, abs=2 if found["exact"] else 10)  # behind 50 that wait and one that is leaving


def test_a_queue_is_measured_and_meets_a_change_of_rate(found):
    result = found["change_under_a_queue"]
    assert result["order"] == list(range(100))
    assert result["last"] == pytest.approx(0.5 + 1 + 0.2, abs=0.03 if found["exact"] else 0.3)
    # Of the 50 that have left, 20 are in flight.
    assert result["loads"] == [pytest.approx([49 * 1448, 30 * 1448], abs=1448 * (2 if found["exact"] else 20)), [0, 0]]


def test_a_cut_destroys_the_frames_in_flight_and_counts_them(found):
    lost, slack = found["cut"]["lost"], 1 if found["exact"] else 15
    assert lost == list(range(lost[0], lost[-1] + 1))
    assert (lost[0], len(lost)) == pytest.approx((20, 20), abs=slack)
    assert found["cut"]["drops"] == [len(lost), 0]
    assert found["cut"]["bytes"] == (100 - len(lost)) * 1000


def test_a_rate_above_a_gigabit_is_never_exceeded(found):
    assert 0 < found["above_a_gigabit"] <= 2e9 * 1.001


def test_an_idle_link_allows_no_burst(found):
    assert 0.008 <= found["no_burst"] <= (0.0081 if found["exact"] else 0.05)


def test_counters_count_payload(found):
    sent, returned = found["payload_counters"]
    assert 1_000_000 <= sent <= 1_000_020  # a SYN's options are longer than the usual header
    assert returned <= 20


def test_jitter_varies_the_delay_and_keeps_the_order(found):
    assert found["jitter"]["order"] == list(range(1000))
    delays = sorted(found["jitter"]["delays"])
    assert 0.045 <= delays[0] < 0.049
    assert 0.053 < delays[-1] < (0.0551 if found["exact"] else 1)


def test_a_change_of_rate_takes_effect_loses_nothing_and_keeps_the_delay(found):
    result = found["rate_change"]
    assert result["order"] == list(range(8000))
    assert result["least"] >= 0.020
    assert result["most"] > 0.070  # 75 Mb/s into 50 Mb/s for 0.3 s queues 150 ms


def test_loss_is_as_set_and_can_be_turned_off(found):
    result = found["loss_change"]
    assert 131 <= result["lost"] <= 269  # 5% of 4,000, within five standard deviations
    assert result["drops"] == [result["lost"], 0]
    assert result["lost_after"] == 0


def test_equal_paths_are_shared_and_a_flow_keeps_its_own(found):
    crossed = found["equal_paths"]
    assert all(sorted(frames) == [0, 3] for frames in crossed)
    assert len(crossed) == 64
    assert 20 <= crossed.count([3, 0]) <= 44


def test_probes_trace_the_path_and_catch_a_wrong_fabric(found):
    result = found["probes"]
    assert result["right"] == ["a", "s", "b"]
    assert "not shaped as asked" in result["unshaped"]
    assert "no answer across the link s -> b" in result["cut"]
    assert result["down"] == ["b -> s"]
    assert "went to t, not over a -> s" in result["astray"]


def test_a_dark_port_carries_nothing_while_its_neighbour_loses_nothing(found):
    steady = {"2.0 to 3.0": 20}
    assert found["dark_ports"] == {
        "unconnected": {},
        "connected": steady | {"0.0 to 1.0": 20, "1.0 to 0.0": 20},
        "going dark": steady,
        "switching": steady,
        "coming up": steady,
        "moved": steady | {"0.0 to 2.1": 20},
        "counted": [0, 7],
    }
