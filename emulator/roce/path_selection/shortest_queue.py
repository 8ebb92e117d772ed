"""`routing: adaptive`: each packet takes the port with the shortest queue. Ties are broken at random."""

from typing import TYPE_CHECKING

from stepwire.emulator.roce.path_selection.port_selector import PortSelector
from stepwire.emulator.roce.random_numbers import RandomNumbers

if TYPE_CHECKING:
    from stepwire.emulator.roce.ports import Step


class ShortestQueue(PortSelector):
    def choose(self, branches: "list[Step]", random: RandomNumbers) -> "Step":
        count = len(branches)
        first = random.below(count)
        best = branches[first]
        for offset in range(1, count):
            other = branches[(first + offset) % count]
            if other.port.queued_bytes < best.port.queued_bytes:
                best = other
        return best
