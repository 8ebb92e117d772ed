"""What all the NICs share: a stock of packets, their counters, their schemes, and the messages that have just ended."""

from random import Random
from typing import TYPE_CHECKING

from stepwire.emulator.roce.congestion_control.catalogue import control_maker
from stepwire.emulator.roce.path_selection.catalogue import selector_maker
from stepwire.emulator.roce.ports import Packet, Sender

if TYPE_CHECKING:
    from stepwire.emulator.roce.config import RoceConfig
    from stepwire.emulator.roce.messages import WorkRequest
    from stepwire.emulator.roce.timers import Scheduler


class Nics:
    def __init__(self, scheduler: "Scheduler", config: "RoceConfig") -> None:
        self.scheduler = scheduler
        self.config = config
        self.make_control = control_maker(config)
        self.make_selector = selector_maker(config.routing)
        self.seeds = Random(0)  # for each queue pair's own random numbers
        self.ended: list[WorkRequest] = []
        self.interrupt_at_ends = False
        self.arrived_packets = 0
        self.cnps = 0
        self.retransmits = 0
        self.timeouts = 0
        self._spare = Packet()  # the others are behind it, and the last is behind itself

    def new_packet(self, sender: Sender) -> Packet:
        packet = self._spare
        self._spare = Packet() if packet.behind is packet else packet.behind
        packet.sender = sender
        packet.sent_ps = self.scheduler.now_ps
        packet.hops = None
        packet.entropy = 0
        packet.repeats = 0
        packet.is_ack = False
        packet.is_nack = False
        packet.wants_ack = False
        packet.marked = False
        packet.before_nic = False
        packet.is_trimmed = False
        packet.is_last_hop = False
        packet.is_from_gateway = False
        return packet

    def recycle(self, packet: Packet) -> None:
        packet.behind = self._spare
        self._spare = packet

    def end(self, message: "WorkRequest") -> None:
        message.ended_ps = self.scheduler.now_ps
        self.ended.append(message)
        self.scheduler.interrupted |= self.interrupt_at_ends
