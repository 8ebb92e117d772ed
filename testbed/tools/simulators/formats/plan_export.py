"""One iteration of a scenario as JSON for any simulator. docs/validating.md defines it."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from stepwire.testbed.predict.manifest_parts import link_info
from stepwire.testbed.scenario.budgets import MAX_MESSAGES
from stepwire.testbed.scenario.scenario import Scenario
from stepwire.testbed.tools.simulators.formats.export_limits import check_exportable, work_key
from stepwire.workloads.actions.expansion import count_messages, expand, followers
from stepwire.workloads.plan.tasks import IDLE, Compute, Plan

PLAN_VERSION = 1


def _items(plan: Plan, rank: int) -> Iterator[dict[str, Any]]:
    actions = expand(plan, rank)
    later = followers(actions)
    matters = [False] * len(actions)
    for index in reversed(range(len(actions))):
        own = actions[index].sends or actions[index].wait_s or isinstance(plan.tasks[actions[index].task], Compute)
        matters[index] = bool(own) or any(matters[each] for each in later[index])
    ended: dict[int, set[tuple[str, str]]] = {}  # what has happened once an action has ended
    for index, action in ((index, action) for index, action in enumerate(actions) if matters[index]):
        task = plan.tasks[action.task]
        before = {each for earlier in action.after for each in ended[earlier]}
        if isinstance(task, Compute) or action.wait_s:
            wait = (
                task
                if isinstance(task, Compute)
                else Compute(name=task.name, groups=task.groups, phase=IDLE, duration_s=action.wait_s)
            )
            what = {"id": f"c{action.task}_{rank}", "name": task.name, "rank": rank, "duration_s": wait.duration_s}
            yield what | {"idle": wait.phase == IDLE, "from_start": wait.from_start} | _waits(before)
            before = {("after", f"c{action.task}_{rank}")}
        for message in action.sends:
            what = {"flow_id": message.flow_id, "collective": task.name, "src": rank, "dst": message.peer}
            yield what | {"bytes": message.size_bytes, "signal": message.is_signal} | _waits(before)
            before = {("after_sent", message.flow_id)}
        ended[index] = before | {("after", message.flow_id) for message in action.receives}


def _waits(before: set[tuple[str, str]]) -> dict[str, list[str]]:
    return {key: sorted(name for kind, name in before if kind == key) for key in ("after", "after_sent")}


def plan_json(scenario: Scenario) -> dict[str, Any]:
    check_exportable(scenario, "a plan", queues=True)
    plan = scenario.plan
    fabric = scenario.fabric
    count = count_messages(plan)
    if count > MAX_MESSAGES:
        raise scenario.error(
            work_key(scenario), f"{count:,} messages are too many to list; the most is {MAX_MESSAGES:,}"
        )
    items = [item for rank in range(plan.ranks) for item in _items(plan, rank)]
    messages = [item for item in items if "flow_id" in item]
    routes = {pair: fabric.route(*pair) for pair in sorted({(each["src"], each["dst"]) for each in messages})}
    return {
        "plan_version": PLAN_VERSION,
        "ranks": plan.ranks,
        "nodes": list(fabric.names),
        "links": [asdict(link_info(link)) for link in fabric.links],
        "routes": [
            {"src": src, "dst": dst, "nodes": [src, *(fabric.ends(hop)[1] for hop in hops)]}
            | {"links": [hop >> 1 for hop in hops]}
            for (src, dst), hops in routes.items()
        ],
        "compute": [item for item in items if "id" in item],
        "messages": messages,
    }
