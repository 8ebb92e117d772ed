"""Links for kernels without netem: a TAP device for each port, joined by one process (`delay_loop`)."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from stepwire.emulator.graph.addressing import node_at
from stepwire.emulator.graph.fabric import LinkProperties
from stepwire.emulator.links.backend import Delivery, Load, Losses, MessageEnd, Port
from stepwire.emulator.links.tap_process import TUN_DEVICE, TapProcess


class DelayLine(TapProcess):
    name = "delay-line"
    title = "the delay line"
    answer_s = 15

    def __init__(self, ports: Sequence[Port], seed: int, message_end: MessageEnd) -> None:
        self._start("stepwire.emulator.links.delay_loop", ports, seed, message_end)

    @staticmethod
    def available(with_queues: bool) -> bool:
        return Path(TUN_DEVICE).exists()

    def shape(self, properties_by_hop: Mapping[int, LinkProperties]) -> None:
        self.ask("shape", dict(properties_by_hop))

    def losses(self) -> list[Losses]:
        return [Losses(frames, 0) for frames in self.ask("drops")]

    def loads(self) -> list[Load]:
        return [Load(*each) for each in self.ask("loads")]

    def take_deliveries(self) -> list[Delivery]:
        return [Delivery(node_at(ends[:4]), node_at(ends[4:]), *times) for ends, *times in self.ask("deliveries")]
