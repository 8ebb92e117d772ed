"""Notices on what circuits do to a job."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from stepwire.emulator.circuits.policies import CHOOSE_BETWEEN_NETWORKS
from stepwire.emulator.graph.fabric import LinkRole
from stepwire.errors import SettingError
from stepwire.monitoring.analysis.best import DOUBT_THRESHOLD
from stepwire.notices import Notice, note
from stepwire.testbed.predict.findings import Situation
from stepwire.testbed.predict.solvers.solvers import Solvers
from stepwire.testbed.scenario import budgets
from stepwire.testbed.scenario.building.algorithm_choice import AlgorithmChooser
from stepwire.testbed.scenario.building.servers import first_rank_of_server
from stepwire.testbed.scenario.circuits.planning import plan_circuits
from stepwire.testbed.scenario.scenario import circuit_settings
from stepwire.units import format_rate
from stepwire.workloads.actions.expansion import count_messages, expand
from stepwire.workloads.plan.schedule import REDUCTIONS
from stepwire.workloads.plan.tasks import Collective, Plan, Task


def _is_one_way_ring(task: Task, server_of: Sequence[int]) -> bool:
    """Across circuits NCCL tries only rings. Between two servers, a ring uses both directions anyway."""
    if not (isinstance(task, Collective) and task.algorithm in ("ring", "nccl") and task.op in REDUCTIONS):
        return False
    return len({server_of[rank] for rank in task.groups.members[0]}) > 2


def _saved_by_two_way_rings(situation: Situation, patterns: set[object]) -> float | None:
    """As a share of the iteration, or None if the circuits could not carry them."""
    scenario = situation.scenario
    plan = scenario.plan
    circuits, _ = circuit_settings(scenario.settings)
    assert circuits

    def two_way(task: Task) -> Task:
        if isinstance(task, Collective) and task.pattern in patterns:
            return replace(task, algorithm="two-way-ring")
        return task

    try:
        chooser = AlgorithmChooser(scenario.fabric, scenario.settings.nccl_variables)
        both_ways = chooser.fit(replace(plan, tasks=tuple(map(two_way, plan.tasks))))
        circuit_plan = plan_circuits(circuits, scenario.fabric, both_ways, scenario.settings.warmup)
    except SettingError:
        return None
    other = Solvers.of(scenario.fabric, circuit_plan, scenario.iterations)
    return 1 - other.alpha_beta.time_s(both_ways) / situation.solvers.alpha_beta.time_s(plan)


def one_way_rings(situation: Situation) -> Iterator[Notice]:
    scenario = situation.scenario
    if not scenario.circuit_plan:
        return
    plan = scenario.whole_plan
    server_of = first_rank_of_server(scenario.whole_fabric)
    rings = {task.pattern: task for task, _ in plan.distinct_collectives if _is_one_way_ring(task, server_of)}
    if not rings:
        return
    by_nccl = any(task.algorithm == "nccl" for task in rings.values())
    subject = "NCCL's rings send" if by_nccl else "`ring` sends"
    text = f"{subject} one way, so each circuit's other direction is idle, unlike a packet fabric's."
    is_large = scenario.folding or count_messages(plan) > budgets.ALTERNATIVE_MESSAGES
    if is_large or (by_nccl and len(plan.collectives) > len(rings)):
        text += " `algorithm: two-way-ring` uses both."
    else:
        saved = _saved_by_two_way_rings(situation, set(rings))
        if saved is None or (saved <= DOUBT_THRESHOLD and not by_nccl):
            return
        if saved > DOUBT_THRESHOLD:
            text += f" By alpha-beta, `algorithm: two-way-ring` would take {saved:.0%} less time."
    yield note("one-way-rings", text, "workload.algorithm")


def idle_rails(situation: Situation) -> Iterator[Notice]:
    scenario = situation.scenario
    rings = (task for task, _ in scenario.plan.distinct_collectives if task.algorithm == "ring")
    if any(level.rings for level in scenario.fabric.levels) and any(task.groups.largest > 2 for task in rings):
        text = "`ring` uses one link at a time. `multi-ring`, and `direct` for an all-to-all, use all of RailX's rails."
        yield note("idle-rails", text, "workload.algorithm")


def _competing_phases(plan: Plan) -> bool:
    """Whether the user listed several messages, or collectives that one rank runs side by side."""
    listed = [task for task in plan.collectives if not task.parallelism]
    streams: defaultdict[int, set[int]] = defaultdict(set)
    for task in listed:
        for rank in task.groups.place:
            streams[rank].add(task.stream)
    return sum(1 for task in listed if task.op == "send") > 1 or any(len(each) > 1 for each in streams.values())


def policy(situation: Situation) -> Iterator[Notice]:
    circuit_plan = situation.scenario.circuit_plan
    if circuit_plan is None:
        return
    if circuit_plan.note:
        yield note("policy", circuit_plan.note, "fabric.ocs.policy")
    follows_the_plan = circuit_plan.timetable.mode in ("on-demand", "provisioned") and not circuit_plan.reordered
    if follows_the_plan and _competing_phases(situation.scenario.plan):
        text = (
            "Each flow or collective gets its circuits in the order in which it is listed, even where several start "
            "together. Another order can change the time, and `policy: static` does not depend on it."
        )
        yield note("circuits-in-listed-order", text, "fabric.ocs.policy")


def _uses_the_packet_network(situation: Situation) -> bool:
    plan = situation.scenario.plan
    links = situation.scenario.fabric.links
    for src in range(plan.ranks):
        for action in expand(plan, src, look_inside_gloo=True):
            for sent in action.sends:
                path = situation.solvers.paths.of(action.task, src, sent.peer, sent.number)
                if any(links[hop >> 1].role is LinkRole.PACKET for hop in path.hops):
                    return True
    return False


def left_to_packets(situation: Situation) -> Iterator[Notice]:
    scenario = situation.scenario
    circuits, _ = circuit_settings(scenario.settings)
    if not (circuits and circuits.packet and circuits.ocs.policy in CHOOSE_BETWEEN_NETWORKS):
        return
    if count_messages(scenario.plan) <= budgets.ALTERNATIVE_MESSAGES and _uses_the_packet_network(situation):
        packet_bps = min(link.properties.rate_bps for link in scenario.fabric.links if link.role is LinkRole.PACKET)
        text = (
            f"`policy: {circuits.ocs.policy}` leaves some messages to the packet network, at "
            f"{format_rate(packet_bps)}. It chooses as they come, and does not look ahead. So faster circuits, or "
            "that network itself, can lengthen the iteration. `policy: on-demand` sends them over circuits."
        )
        yield note("left-to-packets", text, "fabric.ocs.policy")
