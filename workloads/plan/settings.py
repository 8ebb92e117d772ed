"""The base class of every workload that builds a plan from its settings alone."""

from abc import abstractmethod

from stepwire.settings import Settings
from stepwire.workloads.plan.tasks import Cluster, Plan


class WorkloadSettings(Settings):
    kind: str

    @abstractmethod
    def build(self, cluster: Cluster) -> Plan: ...

    def simpler(self, cluster: Cluster) -> Plan | None:
        """A plan with fewer messages, which replaces the full plan if alpha-beta gives both the same time."""
        return None
