"""Joins the plans of several jobs, each on ranks of its own, into one."""

from collections.abc import Sequence
from dataclasses import replace

from stepwire.workloads.plan.tasks import IDLE, Compute, Groups, JobPlace, Plan, Task


def together(ranks: int, jobs: Sequence[tuple[JobPlace, Plan]]) -> Plan:
    """Join the jobs' plans. A rank begins its job's next iteration when it has ended the last on every stream."""
    tasks: list[Task] = []
    for number, (place, plan) in enumerate(jobs):
        moved = {
            groups: Groups(tuple(tuple(place.ranks[rank] for rank in group) for group in groups.members))
            for groups in {task.groups for task in plan.tasks}
        }
        before: tuple[int, ...] = ()
        if place.start_s:
            wait = Compute(name=f"{place.name}: start", groups=Groups((place.ranks,)), duration_s=place.start_s)
            before = (len(tasks),)
            tasks.append(replace(wait, phase=IDLE, job=number, turn=-1))
        for turn in range(place.repeat):
            first = len(tasks)
            last: dict[tuple[int, Groups], int] = {}
            for task in plan.tasks:
                after = tuple(first + index for index in task.after)
                if (task.stream, task.groups) not in last:
                    after += before
                last[task.stream, task.groups] = len(tasks)
                name = f"{place.name} {turn}: {task.name}" if place.repeat > 1 else f"{place.name}: {task.name}"
                task = replace(task, name=name, groups=moved[task.groups], after=after, job=number, turn=turn)
                tasks.append(task)
            before = tuple(last.values())
    notices = tuple(replace(each, text=f"{place.name}: {each.text}") for place, plan in jobs for each in plan.notices)
    simplified = any(plan.simplified for _, plan in jobs)
    return Plan(ranks, tuple(tasks), jobs=tuple(place for place, _ in jobs), notices=notices, simplified=simplified)
