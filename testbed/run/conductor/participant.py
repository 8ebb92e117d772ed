"""The interface by which circuits, faults and captures take part in a run. The conductor knows none of them."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

from stepwire.workloads.plan.slowdowns import Slowdowns
from stepwire.workloads.runtime.protocol import CircuitNews

if TYPE_CHECKING:
    from stepwire.emulator.network.probes import Probe
    from stepwire.workloads.runtime.supervisor import RankSupervisor


class Participant:
    """The conductor calls these methods in the order listed. By default, each does nothing."""

    def attach(self, supervisor: "RankSupervisor") -> None:
        """The ranks have started, and have not yet connected."""

    def set_up(self) -> AbstractContextManager[None]:
        """Surrounds untimed work in which any rank may need to reach any other, such as connecting."""
        return nullcontext()

    def probe(self) -> Iterable["Probe"]:
        """Check the routes that this participant provides."""
        return ()

    def start(self) -> None:
        """The links have been shaped and probed."""

    def prepare(self, number: int) -> None:
        """An iteration is next, and its start is not yet fixed. Slow work belongs here."""

    def iteration(self, number: int, start_s: float) -> AbstractContextManager[None]:
        """Surrounds the timed part of an iteration."""
        return nullcontext()

    def slowdowns(self) -> dict[int, Slowdowns]:
        """By rank, when its compute is slowed during this iteration."""
        return {}

    def hear(self, rank: int, news: CircuitNews) -> None:
        """A rank has reported progress during the iteration."""

    def check(self) -> None:
        """Called at every tick. Raises any error that the participant's own threads have met."""

    def delivered_everything(self) -> bool:
        """If not, the iteration's collectives cannot have exact results."""
        return True

    def record(self, end_s: float) -> None:
        """The iteration's last rank ended at this time. Record what happened."""
