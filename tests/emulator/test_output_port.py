"""The delay line's port, on a clock that the test sets. A full frame takes 1 s to send, and the delay is 10 s."""

from collections import deque
from dataclasses import replace
from math import inf
from random import Random

import pytest

from stepwire.emulator.graph.fabric import LinkProperties
from stepwire.emulator.links.output_port import OutputPort

LINK = LinkProperties(8 * 1448, 10.0)


class RoundRobin:
    """Serves each sender in turn. A frame's first byte names its sender."""

    def __init__(self):
        self.queues = {}

    def append(self, queued):
        self.queues.setdefault(queued[0][0], deque()).append(queued)

    def popleft(self):
        sender = next(iter(self.queues))
        queued = self.queues[sender].popleft()
        if waiting := self.queues.pop(sender):
            self.queues[sender] = waiting
        return queued


def port_with(properties, arrivals, queue=None):
    sent = []
    port = OutputPort(lambda frame, due_s: sent.append((chr(frame[0]), pytest.approx(due_s))), Random(0), queue)
    port.set_properties(properties, 0.0)
    admitted = [port.enqueue(sender.encode().ljust(1514, b"\0"), at_s) for sender, at_s in arrivals]
    return port, sent, admitted


BURST = [("a", 0), ("a", 0), ("a", 0), ("a", 0), ("b", 0.5)]


def test_frames_leave_in_order_of_arrival_and_only_when_the_port_is_idle():
    port, sent, _ = port_with(LINK, BURST)
    assert sent == [("a", 11)]
    port.advance(inf)
    assert sent == [("a", 11), ("a", 12), ("a", 13), ("a", 14), ("b", 15)]


def test_a_frame_that_is_handed_over_after_the_last_delivery_is_not_stranded():
    port, sent, _ = port_with(LINK, [("a", 0)])
    port.advance(11)  # "a" is delivered, and nothing else will advance the port
    port.enqueue(b"b".ljust(1514, b"\0"), 0.5)
    assert sent == [("a", 11), ("b", 12)]


def test_another_discipline_lets_a_later_frame_go_first():
    port, sent, _ = port_with(LINK, BURST, RoundRobin())
    port.advance(inf)
    assert sent == [("a", 11), ("a", 12), ("b", 13), ("a", 14), ("a", 15)]


def test_a_full_buffer_drops_what_arrives():
    port, _, admitted = port_with(replace(LINK, buffer_bytes=2 * 1448), [*BURST, ("c", 1.5)])
    assert admitted == [True, True, True, False, False, True]
    assert port.queued_bytes(2.0) == pytest.approx(1448)


@pytest.mark.parametrize(("exact", "due_s"), [(True, [11, 12, 14, 16]), (False, [11, 12, 13, 14])])
def test_waiting_frames_take_a_new_rate_only_in_an_exact_queue(exact, due_s):
    properties = replace(LINK, exact_queue=exact)
    port, sent, _ = port_with(properties, BURST[:4])
    port.set_properties(replace(properties, rate_bps=4 * 1448), 1.5)
    port.advance(inf)
    assert [at_s for _, at_s in sent] == due_s
