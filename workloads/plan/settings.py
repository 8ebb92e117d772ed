"""The base class of every workload that builds a plan from its settings alone."""

from abc import abstractmethod
from typing import ClassVar

from stepwire.settings import Settings
from stepwire.workloads.plan.tasks import Cluster, Plan


class WorkloadSettings(Settings):
    kind: str
    real_defaults: ClassVar[dict[str, object]] = {}  # for keys that are left out, on a cluster of real GPUs

    @abstractmethod
    def build(self, cluster: Cluster) -> Plan: ...

    def simpler(self, cluster: Cluster) -> Plan | None:
        """A plan with fewer messages, since like collectives are merged. It is used where it keeps the answer."""
        return None
