"""A scenario's events and background flows as effects, checked against its fabric and its plan."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from math import inf

from stepwire.emulator.faults.effects import Effect, Retries, with_lasting_effects
from stepwire.emulator.faults.settings import DegradeSettings, EventTarget
from stepwire.emulator.graph.fabric import Fabric
from stepwire.emulator.transports.settings import has_rdma_timers, own_timeout_s
from stepwire.errors import SettingError, under
from stepwire.testbed.scenario.parsing.schema import ScenarioSettings
from stepwire.units import format_rate
from stepwire.workloads.plan.tasks import IDLE, Compute, Plan


def retries_of(settings: ScenarioSettings, fabric: Fabric, plan: Plan) -> Retries | None:
    """The timers that NCCL gives the NICs, where it does.

    RoCE's own time-out replaces NCCL's, but a shorter one
    makes the NICs try more often, and not give up sooner.
    """
    by_verbs = fabric.interconnect is None or fabric.interconnect.has_ib_timers
    uses_nccl = any(task.algorithm == "nccl" for task in plan.collectives)
    if not (by_verbs and uses_nccl and has_rdma_timers(settings.transport, fabric)):
        return None
    nccl = settings.nccl_variables
    timeout_s = own_timeout_s(settings.transport) or nccl.timeout_s
    return Retries(timeout_s, int(nccl.ib_retry_cnt * max(nccl.timeout_s / timeout_s, 1)))


def effects_of(
    settings: ScenarioSettings,
    fabric: Fabric,
    plan: Plan,
    shortest_iteration_s: Callable[[], float],
    retries: Retries | None,
) -> tuple[Effect, ...]:
    """Events are taken in the order of their times, however they are listed."""
    target = EventTarget(settings.fabric, fabric, cache(shortest_iteration_s))
    effects: list[Effect] = []
    lasting_bps: Counter[int] = Counter()
    for section, listed in (("events", settings.events), ("background", settings.background)):
        for index, each in sorted(enumerate(listed or ()), key=lambda item: (item[1].iteration, item[1].at)):
            with under(section, index):
                if each.iteration >= settings.iterations:
                    raise SettingError("iteration", f"the run never gets there; use 0 to {settings.iterations - 1}")
                for effect in each.effects(target):
                    if not getattr(settings.workload, "switch_to", None):  # whose two layouts compute
                        _check_rank_computes(effect, plan)
                    _check_room(effect, fabric, lasting_bps)
                    effects.append(replace(effect, retries=retries) if effect.cut else effect)
    return tuple(effects)


def fabric_at_the_start(settings: ScenarioSettings, fabric: Fabric) -> Fabric:
    """A link that is degraded from the start, and for good, is part of the cluster that algorithms are chosen for."""
    target = EventTarget(settings.fabric, fabric, lambda: 0.0)
    effects: list[Effect] = []
    for index, event in enumerate(settings.events or ()):
        if isinstance(event, DegradeSettings):
            with under("events", index):
                effects += event.effects(target)
    return with_lasting_effects(fabric, effects)


def _check_rank_computes(effect: Effect, plan: Plan) -> None:
    computes = (task for task in plan.tasks if isinstance(task, Compute) and task.phase != IDLE)
    if effect.slow_rank is not None and not any(effect.slow_rank in task.groups.place for task in computes):
        problem = f"rank {effect.slow_rank} computes nothing, so it cannot be slow"
        raise SettingError("rank", f"{problem}; add compute, or degrade its link")


def _check_room(effect: Effect, fabric: Fabric, lasting_bps: Counter[int]) -> None:
    if effect.flow and effect.end_s == inf:
        for hop in fabric.route(*effect.flow):
            lasting_bps[hop] += round(effect.flow_bps)
            rate_bps = fabric.properties(hop).rate_bps
            if lasting_bps[hop] >= rate_bps:
                problem = f"background flows would fill {fabric.hop_name(hop)} ({format_rate(rate_bps)})"
                raise SettingError("rate", f"{problem} for good; lower the rate, or give a duration")


def with_exact_queues(fabric: Fabric, effects: tuple[Effect, ...]) -> Fabric:
    """Give each link that an event changes an exact queue, so that the frames waiting there are affected too."""
    changing = {link for effect in effects for link in effect.links}
    if not changing:
        return fabric
    links = (
        replace(x, properties=replace(x.properties, exact_queue=True)) if i in changing else x
        for i, x in enumerate(fabric.links)
    )
    return replace(fabric, links=tuple(links))
