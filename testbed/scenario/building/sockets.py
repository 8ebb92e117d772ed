"""TCP's own limits on a plan's connections, under `interconnect: sockets`."""

from dataclasses import replace

from stepwire.emulator.graph.fabric import Fabric
from stepwire.errors import SettingError
from stepwire.workloads.plan.tasks import Collective, ConnectionLimit, Plan, changed


def _tcp_limit(plan: Plan, fabric: Fabric) -> ConnectionLimit | None:
    """NCCL opens many connections to a peer, and has a limit of its own. All else has one connection."""
    if not (fabric.interconnect and fabric.interconnect.is_tcp):
        return None
    by_nccl = {task.algorithm == "nccl" for task in plan.collectives}
    if len(by_nccl) > 1:
        problem = (
            "on sockets NCCL has many connections to a peer and other algorithms have one, which one plan cannot mix"
        )
        raise SettingError("fabric", f"{problem}; use `algorithm: nccl` for all or for none")
    if False not in by_nccl:
        return None
    return ConnectionLimit(fabric.interconnect.tcp_window, "tcp_window", fabric.interconnect.connection_rate)


def with_tcp_limits(plan: Plan, fabric: Fabric) -> Plan:
    if (limit := _tcp_limit(plan, fabric)) is None:
        return plan
    tasks = (changed(task, limit=limit) if isinstance(task, Collective) else task for task in plan.tasks)
    return replace(plan, tasks=tuple(tasks))
