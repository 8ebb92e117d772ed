"""RoCE's mechanisms one at a time, against values worked out by hand."""

import struct
from functools import partial

import pytest
from scapy.layers.inet import IP, TCP
from scapy.layers.l2 import Ether

import stepwire
from stepwire.emulator.links.gloo_stream import Stream
from stepwire.emulator.roce.buffers import EgressBuffer, IngressBuffer, Pool
from stepwire.emulator.roce.congestion_control.dcqcn import Dcqcn
from stepwire.emulator.roce.data_plane import COMPILED, DataPlane
from stepwire.emulator.roce.feedback import Connection, Feedback
from stepwire.emulator.roce.random_numbers import RandomNumbers
from stepwire.emulator.roce.time_limits import Outcome, TimeLimits
from stepwire.emulator.roce.timers import NEVER_PS
from stepwire.emulator.transports.control_settings import DcqcnSettings
from stepwire.emulator.transports.roce import data_plane_of
from tests.support.roce_cases import incast

US, LINE = 10**6, 100e9


def test_the_data_plane_is_compiled():
    assert COMPILED


def dcqcn(line_bps=LINE, **settings):
    connection = Connection(0, 1, line_bps, 10 * US, 10 * US, 1050, 1002, 1, False, RandomNumbers())
    return Dcqcn(connection, DcqcnSettings(**settings).config())


def rate_of(control, time_us):
    while control.timer_ps <= round(time_us * US):
        control.on_timer(int(control.timer_ps))
    return control.rate_bps


def notify(control, time_us):
    rate_of(control, time_us)
    cnp = Feedback()
    cnp.now_ps = round(time_us * US)
    cnp.is_marked = True
    control.on_ack(cnp)


def notified(*times_us, **settings):
    control = dcqcn(**settings)
    for time_us in times_us:
        notify(control, time_us)
    return partial(rate_of, control)


def test_the_first_cut_comes_four_microseconds_late_and_recovery_halves_the_gap():
    rate_at, cut = notified(10), LINE * (1 - (255 / 256) ** 4 / 2)
    assert rate_at(13.9) == LINE
    assert rate_at(14) == rate_at(313.9) == pytest.approx(cut)
    assert rate_at(314) == pytest.approx((cut + LINE) / 2)
    assert rate_at(614) == pytest.approx((cut + 3 * LINE) / 4)
    assert rate_at(10**6) == LINE


def test_a_cut_after_recovery_lowers_the_target_which_then_rises_in_two_step_sizes():
    rate_at = notified(0, 304.5, gain=1e-12)  # so that every cut halves the rate
    assert rate_at(308) == pytest.approx(37.5e9)
    recovered, added = (37.5e9 + 75e9) / 2, ((37.5e9 + 75e9) / 2 + 75.02e9) / 2
    assert [rate_at(each) for each in (608, 908, 1208)] == pytest.approx([recovered, added, (added + 75.22e9) / 2])


@pytest.mark.parametrize(("clamp", "target"), [(False, LINE), (True, LINE / 2)])
def test_a_run_of_cuts_leaves_the_target_high_unless_it_is_clamped(clamp, target):
    rate_at = notified(0, 5, gain=1e-12, clamp_target=clamp)
    assert [rate_at(8), rate_at(308)] == pytest.approx([LINE / 4, (LINE / 4 + target) / 2])


def test_the_rate_never_falls_below_the_minimum():
    assert notified(*range(200))(200) == 1e9


def test_connectxs_steps_are_its_own_at_any_rate_and_its_byte_counter_adds_increases():
    """Two cuts leave 100 Gb/s with a target of 200. Each counter's second event ends its fast recovery."""
    control = dcqcn(400e9, like="connectx", gain=1e-12, clamp_target=True)
    notify(control, 0)
    notify(control, 5)
    assert rate_of(control, 8) == pytest.approx(100e9)
    rates_bps = []
    for _ in range(2):
        control.on_sent(9 * US, 32_767 * 64)
        rates_bps.append(control.rate_bps)
    rates_bps += [rate_of(control, 308), rate_of(control, 608)]
    expected = [100e9]
    for target_bps in (200e9, 200.005e9, 200.010e9, 200.060e9):
        expected.append((expected[-1] + target_bps) / 2)
    assert rates_bps == pytest.approx(expected[1:], rel=1e-9)
    assert notified(*range(200), like="connectx")(200) == 1e6


@pytest.mark.parametrize("ports", [1, 4])
def test_congested_ports_settle_at_the_dynamic_threshold(ports):
    pool = Pool(9_000_000, True)
    buffers = [IngressBuffer(pool, 1 / 8, 0, 10**6, 3000) for _ in range(ports)]
    while open_ports := [each for each in buffers if not each.should_pause()]:
        for each in open_ports:
            each.admit(1000, True)
    assert pool.used_bytes / ports == pytest.approx(9e6 / 8 / (1 + ports / 8), abs=1000)


def test_a_port_fills_its_reserve_its_share_and_its_headroom_and_then_drops():
    buffer = IngressBuffer(Pool(5000, False), 1, 2000, 3000, 2000)
    assert [buffer.admit(1000, True) for _ in range(11)] == [True] * 10 + [False]
    resumes = []
    for _ in range(10):
        buffer.release(1000)
        resumes.append(buffer.should_resume())
    assert resumes.index(True) == 4  # the headroom's three packets, and two more
    assert buffer.is_empty()


def test_without_pfc_one_queue_may_take_half_of_the_pool():
    buffer = EgressBuffer(Pool(10_000, True), 1)
    assert sum(buffer.admit(1000, luck=1) for _ in range(20)) == 5


def test_time_limits_follow_the_median_proposal():
    limits = TimeLimits()
    limits.update([Outcome("kind", 0, 1e-3, 1)], warming_up=True)
    assert limits.limit_s("kind") == pytest.approx(1.3e-3)
    ended = [(0, 1e-3, 1), (1, 1.1e-3, 1), (2, 1.3e-3, 0.5), (3, 1.3e-3, 0)]
    limits.update([Outcome("kind", *each) for each in ended], warming_up=False)
    assert limits.limit_s("kind") == pytest.approx(1.26e-3)


def frames(data, size, first=2**32 - 100):
    """TCP's frames for one write. Their sequence numbers wrap round."""
    return [
        bytes(
            Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:01")
            / IP(src="10.0.0.1", dst="10.0.0.2")
            / TCP(seq=(first + at) % 2**32, flags="PA" if at + size >= len(data) else "A")
            / data[at : at + size]
        )
        for at in range(0, len(data), size)
    ]


def gloo_message(payload, tag=7):
    return (
        struct.pack("6Q", 48, 2, tag, 0, len(payload), 0)
        + struct.pack("6Q", 48 + len(payload), 1, tag, 0, len(payload), 0)
        + payload
    )


@pytest.mark.parametrize("frame_bytes", [20, 61, 1448])
def test_the_nic_finds_gloos_messages_however_the_frames_are_cut_or_repeated(frame_bytes):
    stream = Stream((0, 1, 0), -1, 2**32 - 100, byte_factor=1000)
    sent = frames(gloo_message(bytes(3000)) + gloo_message(bytes(5), tag=9), frame_bytes)
    pieces = [piece for frame in (sent[1], sent[0], sent[0], *sent[2:]) for piece in stream.add(frame)]
    assert [(piece.tag, piece.size_bytes) for piece in pieces] == [(None, 0), (7, 3_000_000), (None, 0), (9, 5000)]
    assert [frame for frame, _ in stream.frames] == sent


def test_bytes_that_are_not_gloos_are_sent_as_they_come():
    stream = Stream((0, 1, 0), -1, 2**32 - 100, byte_factor=1)
    assert [piece.size_bytes for frame in frames(b"x" * 2000, 1448) for piece in stream.add(frame)] == [1448, 552]


def test_lost_packets_read_as_zeros_in_frames_with_a_right_checksum():
    source = incast(1, 1, kind="best-effort", queue_pairs=2) | {"warmup": 1}
    source["fabric"]["links"][0]["loss"] = "20%"
    plane, stream = (
        DataPlane(data_plane_of(stepwire.load(source).transport)),
        Stream((0, 1, 0), -1, 2**32 - 100, byte_factor=1),
    )
    plane.post((0, 1, 0), 50_100, None)
    plane.run(NEVER_PS)
    plane.begin(0)
    *_, piece = (piece for frame in frames(gloo_message(b"\xff" * 50_100), 1448) for piece in stream.add(frame))
    piece.transfer = plane.post((0, 1, 0), piece.size_bytes, None)
    assert not list(stream.release())
    plane.run(NEVER_PS)
    list(plane.take_ended())
    packets = [Ether(frame) for frame, _ in stream.release()]
    payload = b"".join(bytes(packet[TCP].payload) for packet in packets)[96:]
    assert {payload[at : at + 1002] for at in range(0, 50_100, 1002)} == {b"\xff" * 1002, bytes(1002)}
    assert payload.count(255) / 50_100 == piece.transfer.arrived_share == pytest.approx(0.8, abs=0.15)
    for packet in packets:
        given = packet[TCP].chksum
        del packet[TCP].chksum
        assert Ether(bytes(packet))[TCP].chksum == given
