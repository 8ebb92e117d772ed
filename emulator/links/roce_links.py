"""The link back end for RoCE. Frames go from GPU to GPU through the data plane's process (`roce_loop`)."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from stepwire.emulator.graph.fabric import LinkProperties
from stepwire.emulator.links.backend import Delivery, Load, Losses, Port
from stepwire.emulator.links.tap_process import TapProcess
from stepwire.emulator.roce.design import RoceDesign


class Pacing(NamedTuple):
    byte_factor: int
    time_factor: float
    tick_ps: int
    longest_sleep_s: float  # in real time, packets must not pile up to be simulated when a message is already due


class RoceLinks(TapProcess):
    name = "roce"
    title = "the data plane"
    answer_s = 120

    def __init__(self, ports: Sequence[Port], design: RoceDesign, pacing: Pacing) -> None:
        self._byte_factor = pacing.byte_factor
        self._start("stepwire.emulator.links.roce_loop", ports, design, pacing)

    def shape(self, properties_by_hop: Mapping[int, LinkProperties]) -> None:
        """The data plane has the scenario's own links, which are never scaled."""

    def losses(self) -> list[Losses]:
        return [Losses(drops, 0) for _, drops, _ in self.ask("counters")[0]]

    def loads(self) -> list[Load]:
        return [Load(*(size // self._byte_factor for size in each)) for each in self.ask("loads")]

    def take_deliveries(self) -> list[Delivery]:
        return list(self.ask("take_deliveries"))
