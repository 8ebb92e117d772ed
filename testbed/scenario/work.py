"""The plan of a scenario's one workload, or of all its jobs."""

from stepwire.errors import SettingError
from stepwire.testbed.scenario.schema import ScenarioSettings
from stepwire.workloads.jobs import together
from stepwire.workloads.patterns import WorkloadSettings
from stepwire.workloads.plan import JobPlace, Key, Plan

_MAX_TASKS = 1_000_000


def workload_key(settings: ScenarioSettings, job: int) -> Key:
    return ("jobs", job, "workload") if settings.jobs else ("workload",)


def plan_of(settings: ScenarioSettings, gpus: int) -> Plan:
    def build(workload: WorkloadSettings, job: int, ranks: int) -> Plan:
        try:
            return workload.build(ranks)
        except SettingError as error:
            raise SettingError((*workload_key(settings, job), *error.key), str(error)) from None

    if settings.workload:
        return build(settings.workload, 0, gpus)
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
        jobs.append((JobPlace(name, job.ranks, job.repeat, job.start), build(job.workload, number, len(job.ranks))))
        if sum(place.repeat * len(plan.tasks) for place, plan in jobs) > _MAX_TASKS:
            raise SettingError(("jobs", number, "repeat"), f"this makes more than {_MAX_TASKS:,} tasks; repeat less")
    return together(gpus, jobs)
