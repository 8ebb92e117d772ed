"""The plan of a scenario's one workload, or of all its jobs."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from stepwire.emulator.graph.fabric import Fabric, LinkRole
from stepwire.errors import SettingError, under
from stepwire.progress import report
from stepwire.testbed.loading.algorithm_choice import AlgorithmChooser
from stepwire.testbed.loading.limits import MAX_RANKS
from stepwire.testbed.loading.servers import first_rank_of_server
from stepwire.testbed.models.alpha_beta import AlphaBeta
from stepwire.testbed.models.suite import time_in_isolation
from stepwire.testbed.routing.circuit_booking import Booking
from stepwire.testbed.routing.paths import Paths
from stepwire.testbed.scenario.schema import ScenarioSettings
from stepwire.workloads.kinds.script import RehearsedSettings
from stepwire.workloads.plan.jobs import together
from stepwire.workloads.plan.settings import WorkloadSettings
from stepwire.workloads.plan.tasks import Cluster, JobPlace, Key, Plan
from stepwire.workloads.script.recording import Recording

_MAX_TASKS = 1_000_000
_SAME_TIME = 0.01


def workload_key(settings: ScenarioSettings, job: int) -> Key:
    return ("jobs", job, "workload") if settings.jobs else ("workload",)


def cluster_of(fabric: Fabric, seed: int) -> Cluster:
    site_of = next((level.places for level in fabric.levels if level.role is LinkRole.LONG_HAUL), [0] * fabric.gpus)
    return Cluster(site_of, first_rank_of_server(fabric), seed, fabric.gpu, circuits=fabric.switches is not None)


def _simplest(workload: WorkloadSettings, fabric: Fabric, cluster: Cluster, ranks: Sequence[int]) -> Plan:
    """The workload's simpler plan, if the scenario can be emulated and alpha-beta finds under 1% of difference."""
    plan = workload.build(cluster.part(ranks))
    if fabric.gpus > MAX_RANKS or (simpler := workload.simpler(cluster.part(ranks))) is None:
        return plan
    tensor_groups = {group for task in simpler.collectives if task.parallelism == "tp" for group in task.groups.members}
    if fabric.switches and any(len({cluster.server_of[ranks[r]] for r in group}) > 1 for group in tensor_groups):
        return plan  # merging would hide switchings
    chooser, model = (
        AlgorithmChooser(fabric, partial(time_in_isolation, fabric, None), lambda _: ()),
        AlphaBeta(Paths(fabric)),
    )
    placed = (together(fabric.gpus, [(JobPlace("", tuple(ranks), 1, 0), each)]) for each in (plan, simpler))
    true_s, simpler_s = (model.time_s(chooser.fit(each)) for each in placed)
    if abs(change := simpler_s / true_s - 1) > _SAME_TIME:
        return plan
    return replace(simpler, notes=(*simpler.notes, f"By alpha-beta, merging changes the iteration by {change:+.1%}."))


def recording_of(settings: ScenarioSettings, fabric: Fabric) -> Recording | None:
    """Rehearse the workload, if it is a real program."""
    if not isinstance(settings.workload, RehearsedSettings):
        return None
    if settings.scale.bytes not in (None, 1):
        raise SettingError(("scale", "bytes"), "a real program's bytes are never shrunk; remove it")
    counts = (getattr(settings, key) if key in settings.model_fields_set else None for key in ("warmup", "iterations"))
    report("rehearsing the program")
    with under("workload"):
        return settings.workload.record(cluster_of(fabric, settings.seed), *counts)


def check_circuits(recording: Recording, booking: Booking) -> None:
    instead = "use `kind: replay` on a run of it from a packet fabric"
    if any(recording.measured):
        problem = "circuits are booked for one kind of iteration, and this program's differ"
        raise SettingError("workload", f"{problem}; raise warmup if only its first do, or {instead}")
    if any(assignment.packet for rounds in booking.assignments.values() for *_, assignment in rounds):
        raise SettingError(
            "workload", f"a real program has one interface, and cannot use the packet network too; {instead}"
        )


def plan_of(settings: ScenarioSettings, fabric: Fabric) -> Plan:
    gpus, cluster = fabric.gpus, cluster_of(fabric, settings.seed)

    def build(workload: WorkloadSettings, job: int, ranks: Sequence[int]) -> Plan:
        with under(*workload_key(settings, job)):
            return _simplest(workload, fabric, cluster, ranks)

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
