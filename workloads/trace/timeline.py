"""One rank's step, before its calls are matched to the other ranks'."""

from dataclasses import dataclass
from typing import NamedTuple

from stepwire.workloads.plan.tasks import Op
from stepwire.workloads.transformer.kernel_work import KernelWork


class RankCall(NamedTuple):
    """A collective, or either end of a send."""

    op: Op
    members: tuple[int, ...]  # the root first; for a send, the sender
    channel: str  # its process group, by a name that all of its members use
    size_bytes: int
    description: str = ""  # of its process group, such as mesh_tp
    recorded_s: float | None = None


@dataclass(kw_only=True, slots=True)
class Item:
    """Compute, a wait or a call. It follows the items in `after`, and no others."""

    after: tuple[int, ...]
    name: str = "compute"
    stream: int = 0  # of compute and waits
    duration_s: float = 0.0
    kernels: KernelWork | None = None  # in place of a duration
    is_wait: bool = False
    call: RankCall | None = None


class Timeline(NamedTuple):
    rank: int
    items: list[Item]
    source: str  # what a message calls it
