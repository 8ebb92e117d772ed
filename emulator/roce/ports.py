"""Packets, and the ports and wires that move them. A hop is a `Port` that transmits and the `Wire` behind it.

NICs and switches have the same ports. A NIC's port also has senders, which it serves in turn.
These classes share a module because Cython can inline only within one, and every hop calls them all.
"""

from collections import deque
from typing import TYPE_CHECKING

from stepwire.emulator.roce.feedback import Hop
from stepwire.emulator.roce.random_numbers import RandomNumbers
from stepwire.emulator.roce.timers import Scheduler, Timer

if TYPE_CHECKING:
    from stepwire.emulator.roce.buffers import EgressBuffer, IngressBuffer
    from stepwire.emulator.roce.messages import WorkRequest
    from stepwire.emulator.roce.path_selection.port_selector import PortSelector

_PAUSE_BYTES = 64


class Packet:
    sender: "Sender"  # of the data; it receives both the data and the ACKs
    step: "Step"
    way_back: "Step"  # for its ACK, if its sender chose its path
    ingress: "Wire | None"  # in a switch: the Ethernet link that brought it
    message: "WorkRequest"
    hops: list[Hop] | None  # the switches' stamps, if it asks for them
    psn: int
    entropy: int
    repeats: int  # how often it was sent before
    wire_bytes: int
    payload_bytes: int
    sent_ps: int
    arrives_ps: int
    received_bytes: int  # on an ACK: all that its queue pair has received
    latest_sent_ps: int  # and when the newest of that was sent
    is_ack: bool
    is_nack: bool
    wants_ack: bool
    marked: bool  # on an ACK, this is the CNP
    before_nic: bool  # it is still on its way through the server to its NIC
    is_trimmed: bool
    is_last_hop: bool  # it was trimmed by the last switch on its way
    is_from_gateway: bool  # a CNP that no receiver sent

    def __init__(self) -> None:
        self.behind = self  # or the next in the one queue that holds it


class PacketQueue:
    """First in, first out. The packets are linked to each other, so a packet can be in only one queue."""

    def __init__(self) -> None:
        self._oldest = self._newest = Packet()
        self.count = 0

    def push(self, packet: Packet) -> None:
        if self.count:
            self._newest.behind = packet
        else:
            self._oldest = packet
        self._newest = packet
        self.count += 1

    def peek(self) -> Packet:
        return self._oldest

    def next_arrival_ps(self) -> int:
        return self._oldest.arrives_ps

    def pop(self) -> Packet:
        packet = self._oldest
        self.count -= 1
        if self.count:
            self._oldest = packet.behind
        return packet

    def newest(self) -> Packet:
        return self._newest

    def replace_newest(self, ahead: Packet, packet: Packet) -> None:
        """`ahead` is the one before it, if there is any."""
        self.count -= 1
        self._newest = ahead
        self.push(packet)

    def listed(self) -> list[Packet]:
        packets = []
        packet = self._oldest
        for _ in range(self.count):
            packets.append(packet)
            packet = packet.behind
        return packets


class Step:
    """A port on a route, and the steps that may follow it. Routes that start alike share their first steps."""

    def __init__(self, port: "Port", branches: "list[Step]", selector: "PortSelector") -> None:
        self.port = port
        self.branches = branches
        self.is_last = not branches
        self.only_branch = branches[0] if len(branches) == 1 else None
        self._selector = selector

    def choose(self, random: RandomNumbers) -> "Step":
        return self._selector.choose(self.branches, random)

    def is_last_switch(self) -> bool:
        """Whether no later port on the route can overflow."""
        step = self
        while not step.is_last:
            step = step.branches[0]
            if step.port.ethernet and not step.port.passive:
                return False
        return True


class Sender(Timer):
    """What a NIC's port asks for packets. It stands for both ends of a connection."""

    def __init__(self, scheduler: Scheduler) -> None:
        Timer.__init__(self, scheduler)
        self.ready = False  # it has a packet to send
        self.due_ps = 0  # but not before this
        self.served = False  # its port has it in its list

    def take(self) -> Packet:
        raise NotImplementedError

    def receive(self, packet: Packet) -> None:
        raise NotImplementedError

    def offer(self) -> None:
        """Ask its port for a turn, if it may send."""

    def passed_nic(self, packet: Packet) -> None:
        """A packet that was `before_nic` has left the NIC, or has been lost."""

    def notify_from(self, gateway: "Port", packet: Packet) -> None:
        """A marked packet is leaving its site by this port, which answers the mark in the receiver's place."""


class Port(Timer):
    """A transmitter. Its timer is set for when it next may have something to send."""

    def __init__(self, scheduler: Scheduler, hop: int, ethernet: bool, passive: bool) -> None:
        Timer.__init__(self, scheduler)
        self.scheduler.give_slot(self, True)
        self.hop = hop
        self.ethernet = ethernet
        self.passive = passive  # a circuit switch's: light passes through, and nothing is stored
        self.wire = Wire(scheduler, self)
        self.random = RandomNumbers()
        self.rate_bps = 0.0
        self._byte_ps = 0.0
        self.buffer: EgressBuffer | None = None
        self.ecn_min_bytes = 0.0
        self.ecn_max_bytes = 0.0
        self.ecn_probability = 0.0  # it marks only with a maximum
        self.answers_marks = False  # as a gateway does, for `near_source_feedback`
        self.acks_skip_pauses = True
        self.queue = PacketQueue()
        self._acks = PacketQueue()
        self._senders: list[Sender] = []
        self._sender_count = 0
        self._turn = 0  # the next sender to ask
        self._queue_is_next = False
        self.idle_ps = 0  # when it has sent its present packet
        self.paused_since_ps = -1
        self.origin: Port | None = None  # the congested port whose pauses have built up this queue
        self.queued_bytes = 0
        self.peak_bytes = 0
        self.sent_bytes = 0
        self.marks = 0
        self.trims = 0
        self.pauses = 0
        self.paused_ps: dict[int, int] = {}  # by the hop of the origin

    def set_rate(self, rate_bps: float) -> None:
        self.rate_bps = rate_bps
        self._byte_ps = 8e12 / rate_bps

    def sending_ps(self, size_bytes: int) -> int:
        return int(size_bytes * self._byte_ps + 0.5)

    def serve(self, sender: Sender) -> None:
        if not sender.served:
            sender.served = True
            self._senders.append(sender)
            self._sender_count += 1
        self._wake()

    def dismiss(self, sender: Sender) -> None:
        if sender.served:
            sender.served = False
            self._senders.remove(sender)
            self._sender_count -= 1

    def send_ack(self, packet: Packet) -> None:
        self._acks.push(packet)
        self._wake()

    def admits(self, packet: Packet) -> bool:
        return self.buffer is None or self.buffer.admit(packet.wire_bytes, self.random.uniform())

    def enqueue(self, packet: Packet) -> None:
        self.queue.push(packet)
        self.queued_bytes += packet.wire_bytes
        self._wake()
        self.peak_bytes = max(self.peak_bytes, self.queued_bytes)

    def set_paused(self, origin: "Port | None") -> None:
        """Pause on account of this congested port, or resume."""
        if origin is not None:
            self.paused_since_ps = self.scheduler.now_ps
            self.origin = origin
            self.pauses += 1
            return
        assert self.origin is not None
        lasted_ps = self.scheduler.now_ps - self.paused_since_ps
        self.paused_ps[self.origin.hop] = self.paused_ps.get(self.origin.hop, 0) + lasted_ps
        self.paused_since_ps = -1
        if not self.queue.count:
            self.origin = None
        self._wake()

    def _wake(self) -> None:
        if self.idle_ps <= self.scheduler.now_ps:
            self.fire()
        elif not self.is_set or self.fires_ps > self.idle_ps:
            self.scheduler.set(self, self.idle_ps)

    def fire(self) -> None:
        packet = self._next_packet()
        if packet is None:
            return
        self.idle_ps = self.scheduler.now_ps + self.sending_ps(packet.wire_bytes)
        self.sent_bytes += packet.wire_bytes
        self.wire.carry(packet, self.idle_ps)
        if self._acks.count or (self.paused_since_ps < 0 and (self.queue.count or self._sender_count > 1)):
            self.scheduler.set(self, self.idle_ps)
        elif self.paused_since_ps < 0 and self._sender_count:
            self._sleep_until_due(self._senders[0])
        else:
            self.scheduler.cancel(self)
        if packet.before_nic and self.ethernet:
            packet.sender.passed_nic(packet)

    def _sleep_until_due(self, sender: Sender) -> None:
        """A sender that becomes ready or due any sooner wakes the port."""
        self.scheduler.set(self, max(self.idle_ps, sender.due_ps) if sender.ready else self.idle_ps)

    def _next_packet(self) -> Packet | None:
        """ACKs go first. Where a node both sends and forwards, the two take turns."""
        if self._acks.count and (self.acks_skip_pauses or self.paused_since_ps < 0):
            return self._acks.pop()
        if self.paused_since_ps >= 0:
            return None
        if self._sender_count and not (self._queue_is_next and self.queue.count):
            sender = self._next_sender()
            if sender is not None:
                self._queue_is_next = True
                return sender.take()
        self._queue_is_next = False
        return self._dequeue() if self.queue.count else None

    def _next_sender(self) -> Sender | None:
        """The next in turn that is due. If none is, the timer is set for the first that will be."""
        soonest_ps = 0
        for _ in range(self._sender_count):
            if self._turn >= self._sender_count:
                self._turn = 0
            sender = self._senders[self._turn]
            if not sender.ready:
                sender.served = False
                del self._senders[self._turn]
                self._sender_count -= 1
                continue
            self._turn += 1
            if sender.due_ps <= self.scheduler.now_ps:
                return sender
            soonest_ps = min(soonest_ps, sender.due_ps) if soonest_ps else sender.due_ps
        if soonest_ps:
            self.scheduler.set(self, soonest_ps)
        return None

    def _dequeue(self) -> Packet:
        packet = self.queue.pop()
        self.queued_bytes -= packet.wire_bytes
        if not self.queue.count and self.origin is not None:
            self.origin = None
        if packet.ingress is not None:
            packet.ingress.release(packet)
            if self.buffer is not None:
                self.buffer.release(packet.wire_bytes)
            if not packet.is_ack:
                self._stamp(packet)
                self._signal_congestion(packet)
        return packet

    def _stamp(self, packet: Packet) -> None:
        if packet.hops is None or not self.ethernet:
            return
        hop = Hop()
        hop.port = self.hop
        hop.time_ps = self.scheduler.now_ps
        hop.sent_bytes = self.sent_bytes
        hop.queue_bytes = self.queued_bytes
        hop.rate_bps = self.rate_bps
        packet.hops.append(hop)

    def _signal_congestion(self, packet: Packet) -> None:
        self._mark_if_congested(packet)
        if self.answers_marks and packet.marked:
            packet.sender.notify_from(self, packet)

    def _mark_if_congested(self, packet: Packet) -> None:
        if self.ecn_max_bytes and self._should_mark():
            packet.marked = True
            self.marks += 1

    def _should_mark(self) -> bool:
        """RED, from the bytes that a packet leaves behind it."""
        if self.queued_bytes <= self.ecn_min_bytes or self.queued_bytes > self.ecn_max_bytes:
            return self.queued_bytes > self.ecn_max_bytes
        depth = (self.queued_bytes - self.ecn_min_bytes) / (self.ecn_max_bytes - self.ecn_min_bytes)
        return self.random.uniform() < self.ecn_probability * depth


class Wire(Timer):
    """The packets in flight on a hop, and the ingress port at its far end. Its timer is set for the next arrival."""

    opposite: Port  # which carries this hop's pause frames

    def __init__(self, scheduler: Scheduler, port: Port) -> None:
        Timer.__init__(self, scheduler)
        self.scheduler.give_slot(self, True)
        self.port = port
        self.delay_ps = 0
        self.jitter_ps = 0
        self.loss = 0.0
        self.cut = False
        self.buffer: IngressBuffer | None = None
        self.switched = False  # it ends at a circuit switch, which passes its light only to the port `joined`
        self.joined: Port | None = None
        self.upstream = self  # behind a circuit switch, the wire from the transmitter
        self.in_flight = PacketQueue()
        self.pause_frames = PauseFrames(scheduler)
        self.pausing = False
        self._deepest: Port | None = None  # of the queues that hold its packets
        self._last_ps = 0
        self.delivered_bytes = 0
        self.data_packets = 0
        self.drops = 0
        self.dark_drops = 0

    def carry(self, packet: Packet, sent_ps: int) -> None:
        packet.arrives_ps = sent_ps + self.delay_ps
        if self.jitter_ps:
            packet.arrives_ps += self.port.random.below(2 * self.jitter_ps) - self.jitter_ps
        packet.arrives_ps = max(packet.arrives_ps, self._last_ps, sent_ps)
        self._last_ps = packet.arrives_ps
        self.in_flight.push(packet)
        if self.in_flight.count == 1:
            self.scheduler.set(self, packet.arrives_ps)

    def fire(self) -> None:
        packet = self.in_flight.pop()
        if self.in_flight.count:
            self.scheduler.set(self, self.in_flight.next_arrival_ps())
        if self.cut or (self.loss and self.port.random.uniform() < self.loss):
            self.drop(packet)
        elif packet.step.is_last:
            self._count(packet)
            packet.sender.receive(packet)
        else:
            self._forward(packet)

    def _count(self, packet: Packet) -> None:
        if not (packet.is_ack or packet.is_trimmed):
            self.delivered_bytes += packet.payload_bytes
            self.data_packets += 1

    def drop(self, packet: Packet) -> None:
        self.drops += 1
        if packet.before_nic:
            packet.sender.passed_nic(packet)

    def _forward(self, packet: Packet) -> None:
        # ACKs that skip a pause can go on for as long as it lasts, so no headroom could be sized for them.
        if self.buffer is not None and not self.buffer.admit(packet.wire_bytes, not packet.is_ack):
            self.drop(packet)
            return
        self._count(packet)
        if packet.step.only_branch is None:
            packet.step = packet.step.choose(self.port.random)
        else:
            packet.step = packet.step.only_branch
        egress = packet.step.port
        if self.port.ethernet:
            packet.ingress = self
        else:
            packet.ingress = None
        if self.switched and egress is not self.joined:
            self.dark_drops += 1
        elif egress.passive:
            egress.wire.upstream = self
            egress.wire.carry(packet, self.scheduler.now_ps)
        elif packet.ingress is not None and not egress.admits(packet):
            egress.wire.drop(packet)
        else:
            if self.buffer is not None:
                self._pause_if_full(self.buffer, egress)
            egress.enqueue(packet)

    def _pause_if_full(self, buffer: "IngressBuffer", egress: Port) -> None:
        if self._deepest is None or (self._deepest is not egress and egress.queued_bytes >= self._deepest.queued_bytes):
            self._deepest = egress
        if not self.pausing and buffer.should_pause():
            self._signal(self._deepest if self._deepest.origin is None else self._deepest.origin)

    def release(self, packet: Packet) -> None:
        """A packet that came in here has started to leave the switch."""
        if self.buffer is None:
            return
        self.buffer.release(packet.wire_bytes)
        if self.pausing and self.buffer.should_resume():
            self._signal(None)
        if self.buffer.is_empty():
            self._deepest = None

    def _signal(self, origin: Port | None) -> None:
        """Send a pause frame, or with no origin a resume. It waits only for the packet that is being sent."""
        self.pausing = origin is not None
        sent_ps = max(self.scheduler.now_ps, self.opposite.idle_ps) + self.opposite.sending_ps(_PAUSE_BYTES)
        delay_ps = self.delay_ps if self.upstream is self else self.delay_ps + self.upstream.delay_ps
        self.pause_frames.add(sent_ps + delay_ps, self.upstream.port, origin)


class PauseFrames(Timer):
    """The pause and resume frames that are on their way back along one hop."""

    def __init__(self, scheduler: Scheduler) -> None:
        Timer.__init__(self, scheduler)
        self.frames: deque[tuple[int, Port, Port | None]] = deque()

    def add(self, arrives_ps: int, target: Port, origin: Port | None) -> None:
        self.frames.append((arrives_ps, target, origin))
        if not self.is_set:
            self.scheduler.set(self, arrives_ps)

    def fire(self) -> None:
        _, target, origin = self.frames.popleft()
        if self.frames:
            self.scheduler.set(self, max(self.frames[0][0], self.scheduler.now_ps))
        target.set_paused(origin)
