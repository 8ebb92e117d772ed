"""The plan of a scenario's one workload, or of all its jobs."""

from collections.abc import Sequence
from dataclasses import replace

from stepwire.emulator.fabrics.common import FabricSettings
from stepwire.emulator.graph.fabric import Fabric, LinkRole
from stepwire.errors import SettingError, under
from stepwire.progress import report
from stepwire.testbed.scenario.building.servers import first_rank_of_server
from stepwire.testbed.scenario.circuits.planning import CircuitPlan
from stepwire.testbed.scenario.parsing.schema import ScenarioSettings
from stepwire.testbed.scenario.scenario import Scenario
from stepwire.workloads.actions.expansion import is_native
from stepwire.workloads.kinds.script import RehearsedSettings
from stepwire.workloads.kinds.trace_use import TraceSettings
from stepwire.workloads.plan.jobs import together
from stepwire.workloads.plan.settings import WorkloadSettings
from stepwire.workloads.plan.tasks import Cluster, JobPlace, Key, Plan
from stepwire.workloads.script.recording import Recording
from stepwire.workloads.trace.trace import Trace

_MAX_TASKS = 1_000_000


def workload_key(settings: ScenarioSettings, job: int) -> Key:
    return ("jobs", job, "workload") if settings.jobs else ("workload",)


def cluster_of(fabric: Fabric, seed: int) -> Cluster:
    site_of = next((level.places for level in fabric.levels if level.role is LinkRole.LONG_HAUL), [0] * fabric.gpus)
    return Cluster(site_of, first_rank_of_server(fabric), seed, fabric.gpu, circuits=fabric.switches is not None)


def recording_of(settings: ScenarioSettings, fabric: Fabric) -> Recording | None:
    """Rehearse the workload, if it is a real program that will itself run across the fabric."""
    if not isinstance(settings.workload, RehearsedSettings):
        return None
    cluster = cluster_of(fabric, settings.seed)
    if not settings.workload.runs_on_the_fabric(cluster):
        report("recording the script")
        return None
    if settings.fold:
        raise SettingError("fold", "a real program needs all of its ranks; fold a `kind: replay` of it instead")
    if settings.scale.bytes not in (None, 1):
        raise SettingError(("scale", "bytes"), "a real program's bytes are never shrunk; remove it")
    counts = (getattr(settings, key) if key in settings.model_fields_set else None for key in ("warmup", "iterations"))
    report("rehearsing the program")
    with under("workload"):
        return settings.workload.record(cluster, *counts)


def trace_of(scenario: Scenario) -> Trace | None:
    """Of a program or a replay. Recordings and profiles are kept for a while, so this does not make them again."""
    workload = scenario.settings.workload
    if scenario.recording:
        return scenario.recording.commonest
    if isinstance(workload, TraceSettings):
        return workload.trace_on(cluster_of(scenario.whole_fabric, scenario.settings.seed))
    return None


def for_gloo(fabric: FabricSettings, plan: Plan) -> FabricSettings | None:
    """gloo has one connection for each pair, on one interface. Where GPUs have more NICs, the fabric without those."""
    if (one_nic := fabric.with_one_nic()) is None:
        return None
    by_gloo = {is_native(task) for task, _ in plan.distinct_collectives}
    if len(by_gloo) > 1:
        problem = "gloo uses one NIC of a GPU and other algorithms use all, which one plan cannot mix"
        raise SettingError("fabric", f"{problem}; give each GPU one NIC, or use `algorithm: gloo` for all or for none")
    return one_nic if True in by_gloo else None


def check_circuits(recording: Recording, circuit_plan: CircuitPlan) -> None:
    instead = "use `kind: replay` on a run of it from a packet fabric"
    if any(recording.measured):
        problem = "circuits are booked for one kind of iteration, and this program's differ"
        raise SettingError("workload", f"{problem}; raise warmup if only its first do, or {instead}")
    if any(assignment.packet for rounds in circuit_plan.assignments.values() for *_, assignment in rounds):
        raise SettingError(
            "workload", f"a real program has one interface, and cannot use the packet network too; {instead}"
        )


def plan_of(settings: ScenarioSettings, fabric: Fabric, merge: bool) -> Plan:
    """With `merge`, a workload that leaves the choice open gives its simpler plan."""
    gpus = fabric.gpus
    cluster = cluster_of(fabric, settings.seed)

    def build(workload: WorkloadSettings, job: int, ranks: Sequence[int]) -> Plan:
        with under(*workload_key(settings, job)):
            own = cluster.part(ranks)
            simpler = workload.simpler(own) if merge else None
            return replace(simpler, simplified=True) if simpler else workload.build(own)

    if isinstance(settings.workload, WorkloadSettings):
        return build(settings.workload, 0, range(gpus))
    owners: dict[int, str] = {}
    jobs: list[tuple[JobPlace, Plan]] = []
    for number, job in enumerate(settings.jobs or ()):
        name = job.name or f"job {number}"
        if name in owners.values():
            raise SettingError(("jobs", number, "name"), f'two jobs are named "{name}"; rename one')
        for rank in job.ranks:
            if rank >= gpus:
                raise SettingError(("jobs", number, "ranks"), f"there is no rank {rank}; use 0 to {gpus - 1}")
            if rank in owners:
                raise SettingError(
                    ("jobs", number, "ranks"), f'rank {rank} is already in "{owners[rank]}"; name it once'
                )
            owners[rank] = name
        jobs.append((JobPlace(name, job.ranks, job.repeat, job.start), build(job.workload, number, job.ranks)))
        if sum(place.repeat * len(plan.tasks) for place, plan in jobs) > _MAX_TASKS:
            raise SettingError(("jobs", number, "repeat"), f"this makes more than {_MAX_TASKS:,} tasks; repeat less")
    return together(gpus, jobs)
