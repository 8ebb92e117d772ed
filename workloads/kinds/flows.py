"""The `flows` workload: messages that start at set times, whatever has or has not arrived."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationInfo

from stepwire.errors import SettingError
from stepwire.settings import Rank, Settings, Size, Time
from stepwire.workloads.kinds.flow_trace import read_trace
from stepwire.workloads.plan.settings import WorkloadSettings
from stepwire.workloads.plan.tasks import IDLE, Cluster, Collective, Compute, Groups, Plan, Task


class FlowSettings(Settings):
    src: Rank
    dst: Rank
    size: Size
    start: Time = 0.0
    name: str | None = None


def _from_a_file(given: Any, info: ValidationInfo) -> Any:
    if not isinstance(given, str):
        return given
    return read_trace((info.context or {}).get("folder", Path()) / Path(given).expanduser())


class FlowsSettings(WorkloadSettings):
    kind: Literal["flows"]
    flows: Annotated[tuple[FlowSettings, ...], BeforeValidator(_from_a_file)] = Field(min_length=1)

    def build(self, cluster: Cluster) -> Plan:
        """Each sender has its own stream, so that no send waits behind a receive."""
        tasks: list[Task] = []
        clocks_s: dict[int, float] = {}
        groups: dict[tuple[int, ...], Groups] = {}

        def among(*ranks: int) -> Groups:
            return groups.setdefault(ranks, Groups((ranks,)))

        for index, flow in sorted(enumerate(self.flows), key=lambda each: each[1].start):
            for key, rank in (("src", flow.src), ("dst", flow.dst)):
                if rank >= cluster.ranks:
                    raise SettingError(("flows", index, key), f"there is no rank {rank}; use 0 to {cluster.ranks - 1}")
            if flow.src == flow.dst:
                raise SettingError(("flows", index, "dst"), f"rank {flow.src} sends to itself; name another rank")
            name = flow.name or f"flow {index}"
            src = flow.src
            if flow.start > clocks_s.get(src, 0.0):
                clocks_s[src] = flow.start
                wait = Compute(name=f"before {name}", groups=among(src), stream=src, phase=IDLE, duration_s=flow.start)
                tasks.append(replace(wait, from_start=True))
            pair = among(src, flow.dst)
            tasks.append(
                Collective(name=name, groups=pair, stream=src, op="send", size_bytes=flow.size, algorithm="direct")
            )
        return Plan(cluster.ranks, tuple(tasks))
