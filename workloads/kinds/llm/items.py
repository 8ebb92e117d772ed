"""What a pass consists of, before it is written as tasks."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from stepwire.workloads.plan.tasks import Op


class Kernels(NamedTuple):
    compute_s: float


class UnevenExperts(NamedTuple):
    """Routed experts under skew. A rank computes for `even_s` times its load, less what ran beside an exchange."""

    variant: int  # of the loads
    even_s: float
    hidden_s: float = 0.0

    @property
    def compute_s(self) -> float:
        """On the mean rank."""
        return self.even_s - self.hidden_s


class Tokens(NamedTuple):
    """What an exchange between experts carries."""

    each_bytes: float
    is_returning: bool = False  # only where that differs from their way out
    variant: int | None = None  # of the loads, under skew


class Exchange(NamedTuple):
    """A collective inside a layer. Whatever follows it waits for it."""

    over: str  # the kind of parallelism
    op: Op
    size_bytes: int  # between experts, that of one copy of a rank's own tokens
    name: str
    compute_s: float = 0.0  # that runs at the same time
    calls: int = 1
    tokens: Tokens | None = None


Item = Kernels | UnevenExperts | Exchange


def merged(items: Sequence[Item]) -> list[Item]:
    """All the compute, and then one collective for each set of like ones, beside all that they ran beside.

    Like ones run beside equally long compute, or one's spare compute would hide another's messages.
    Routed experts stay apart where their loads are skewed, since all ranks wait for the busiest in every layer.
    """
    work_s = 0.0
    kept: list[Item] = []
    alike: defaultdict[object, list[Exchange]] = defaultdict(list)
    for item in items:
        if isinstance(item, Kernels):
            work_s += item.compute_s
        elif isinstance(item, UnevenExperts) or (item.tokens and item.tokens.variant is not None):
            kept.append(item)
        else:
            alike[item._replace(name="")].append(item)
    return [*kept, Kernels(work_s), *map(_as_one, alike.values())]


def _as_one(exchanges: Sequence[Exchange]) -> Exchange:
    first = exchanges[0]
    calls = len(exchanges)
    return first._replace(
        name=" and ".join(dict.fromkeys(each.name.split()[0] for each in exchanges)),
        size_bytes=first.size_bytes * calls,
        compute_s=sum(each.compute_s for each in exchanges),
        calls=calls,
    )
