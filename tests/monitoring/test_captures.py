"""Messages found in packets that scapy made here, so that the right answer is known."""

import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scapy.layers.inet import IP, TCP
from scapy.layers.l2 import Ether
from scapy.utils import PcapWriter

import stepwire
from stepwire.monitoring.analysis.captures import Segment, Stream, read_messages
from stepwire.testbed.run.capture_links import capture_ends

NOTICE = struct.pack("6Q", 48, 2, 7, 0, 0, 0)


def message(size):
    return NOTICE + struct.pack("6Q", 48 + size, 1, 7, 0, size, 0) + b"\xff" * size


def test_times_retransmissions_and_reordering_are_read_from_a_pcap(tmp_path):
    data, first = message(2904) + message(1904), 2**32 - 1500  # five segments of 1,000 bytes, across the wrap
    with PcapWriter(str(tmp_path / "x.pcap"), nano=True) as writer:
        # The second is lost and sent again 50 ms later. The last two swap places on the way.
        for seen_s, number, sent_ms in (
            (5.01, 0, 5000),
            (5.03, 2, 5000),
            (5.06, 1, 5050),
            (5.2, 4, 5100),
            (5.21, 3, 5100),
        ):
            tcp = TCP(
                seq=(first + 1000 * number) % 2**32,
                flags="A",
                options=[("NOP", None)] * 2 + [("Timestamp", (sent_ms, 0))],
            )
            packet = (
                Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:01")
                / IP(src="10.0.0.2", dst="10.0.1.1")
                / tcp
                / data[1000 * number :][:1000]
            )
            packet.time = seen_s
            writer.write(packet)
    found = [
        (a, b, m.stop - m.start, m.sent_s, m.seen_s, m.retransmissions, m.reordered)
        for a, b, m in read_messages(tmp_path / "x.pcap")
    ]
    assert found == [
        pytest.approx(each) for each in ((1, 256, 2904, 5.0005, 5.06, 1, 0), (1, 256, 1904, 5.1005, 5.21, 0, 1))
    ]


@given(st.lists(st.integers(1, 3000), min_size=1, max_size=6), st.integers(7, 1448), st.randoms())
def test_messages_are_found_however_the_stream_is_cut_shuffled_and_repeated(sizes, width, random):
    data, stream = b"".join(map(message, sizes)), Stream()
    starts = [*range(width, len(data), width)]
    starts += random.sample(starts, len(starts) // 4)
    for start in [0, *random.sample(starts, len(starts))]:
        stream.add(Segment(start, min(start + width, len(data)), data[start : start + width], 0, 0))
    assert [each.stop - each.start for each in stream.finish()] == sizes


def test_a_link_is_named_by_its_ends_or_by_one_node():
    fabric = stepwire.load("two-sites").fabric
    named = capture_ends(fabric, ["site1,site0", "site0 -> site1", "gpu3"])
    assert [[fabric.names[node] for node in ends] for ends in named] == [["site0", "site1"], ["gpu3", "site1_rail0"]]
    with pytest.raises(stepwire.InputError, match='did you mean "gpu0,site0_rail0"'):
        capture_ends(fabric, ["gpu0,site0_rail"])
