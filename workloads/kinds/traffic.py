"""The `traffic` workload: seeded random flows, in which a few pairs are popular, and which those are may shift."""

from collections.abc import Iterator
from itertools import accumulate
from random import Random
from typing import Annotated, Literal

from pydantic import Field

from stepwire.errors import SettingError
from stepwire.settings import Size, Time, one_or_several
from stepwire.workloads.kinds.flow_trace import MAX_FLOWS
from stepwire.workloads.kinds.flows import FlowSettings, FlowsSettings
from stepwire.workloads.plan.settings import WorkloadSettings
from stepwire.workloads.plan.tasks import Cluster, Plan

_MAX_PAIRS = 100_000  # the most popular; the others never send


class TrafficSettings(WorkloadSettings):
    kind: Literal["traffic"]
    flows: int = Field(ge=1, le=MAX_FLOWS)
    size: Annotated[Size | tuple[Size, ...], one_or_several(Size)]
    interval: Time
    skew: float = Field(default=1.0, ge=0, le=20)
    shifts: int = Field(default=0, ge=0, le=100)

    def _flows(self, ranks: int, random: Random) -> Iterator[FlowSettings]:
        """Starts are a Poisson process, and the nth most popular pair's share goes as 1 ÷ n ** skew (Zipf's law)."""
        pairs = min(ranks * (ranks - 1), _MAX_PAIRS)
        sizes = self.size if isinstance(self.size, tuple) else (self.size,)
        shares = list(accumulate((n + 1) ** -self.skew for n in range(pairs)))
        start_s = 0.0
        periods = self.shifts + 1
        for period in range(periods):
            popular = random.sample(range(ranks * (ranks - 1)), pairs)
            count = self.flows * (period + 1) // periods - self.flows * period // periods
            for src, other in (
                divmod(pair, ranks - 1) for pair in random.choices(popular, cum_weights=shares, k=count)
            ):
                dst = other if other < src else other + 1
                yield FlowSettings.model_construct(src=src, dst=dst, size=random.choice(sizes), start=start_s)
                start_s += self.interval * random.expovariate(1)

    def build(self, cluster: Cluster) -> Plan:
        if cluster.ranks < 2:
            raise SettingError("kind", "flows need two GPUs; add one")
        flows = tuple(self._flows(cluster.ranks, Random(cluster.seed)))
        return FlowsSettings.model_construct(kind="flows", flows=flows).build(cluster)
