"""The interface between a switch and its load balancing."""

from typing import TYPE_CHECKING

from stepwire.emulator.roce.random_numbers import RandomNumbers

if TYPE_CHECKING:
    from stepwire.emulator.roce.ports import Step


class PortSelector:
    """One queue pair's, at one place where its routes part. This base class always takes the first branch."""

    def choose(self, branches: "list[Step]", random: RandomNumbers) -> "Step":
        """The branch for the next packet. It may reorder `branches`."""
        return branches[0]
