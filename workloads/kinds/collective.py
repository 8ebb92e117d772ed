"""The `collective` workload: one collective over all ranks, at one size or several."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Discriminator, Field, Tag

from stepwire.errors import SettingError
from stepwire.settings import Size
from stepwire.units import format_size
from stepwire.workloads.algorithms.settings import AlgorithmName, TuningSettings
from stepwire.workloads.plan.settings import WorkloadSettings
from stepwire.workloads.plan.tasks import Cluster, Collective, Groups, Plan


def _one_or_several(given: Any) -> str:
    return "<several>" if isinstance(given, list | tuple) else "<one>"


Sizes = Annotated[
    Annotated[Size, Tag("<one>")] | Annotated[tuple[Size, ...], Field(min_length=1, max_length=100), Tag("<several>")],
    Discriminator(_one_or_several),
]


class CollectiveSettings(TuningSettings, WorkloadSettings):
    kind: Literal["collective"]
    op: Literal["all_reduce", "reduce_scatter", "all_gather", "all_to_all", "broadcast"]
    size: Sizes
    algorithm: AlgorithmName = "ring"
    real_defaults: ClassVar[dict[str, object]] = {"algorithm": "nccl"}

    def build(self, cluster: Cluster) -> Plan:
        if cluster.ranks < 2:
            raise SettingError("op", "a collective needs two GPUs or more, and the fabric has one; add GPUs")
        sizes = (self.size,) if isinstance(self.size, int) else self.size
        if twice := next((size for size in sizes if sizes.count(size) > 1), None):
            raise SettingError("size", f"{format_size(twice)} is listed twice; keep one")
        everyone = Groups.everyone(cluster.ranks)
        tuning = self.tuning([self.algorithm])
        tasks = (
            Collective(
                name=self.op if isinstance(self.size, int) else f"{self.op} {format_size(size, exact=True)}",
                groups=everyone,
                op=self.op,
                size_bytes=size,
                algorithm=self.algorithm,
                tuning=tuning,
            )
            for size in sizes
        )
        return Plan(cluster.ranks, tuple(tasks))
