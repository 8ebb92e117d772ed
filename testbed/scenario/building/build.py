"""Builds a whole scenario from its settings and its fabric."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import NamedTuple

from stepwire.emulator.fabrics.ocs import OcsSettings
from stepwire.emulator.faults.effects import Effect, Retries
from stepwire.emulator.graph.fabric import Fabric
from stepwire.emulator.transports.settings import choose_transport
from stepwire.emulator.transports.transport import Transport
from stepwire.errors import SettingError, under
from stepwire.testbed.scenario.building.algorithm_choice import AlgorithmChooser, AutoTiming
from stepwire.testbed.scenario.building.events import effects_of, fabric_at_the_start, retries_of, with_exact_queues
from stepwire.testbed.scenario.building.plans import check_circuits, for_gloo, plan_of, recording_of, workload_key
from stepwire.testbed.scenario.building.sockets import with_tcp_limits
from stepwire.testbed.scenario.circuits.demand import has_many_pairs
from stepwire.testbed.scenario.circuits.planning import CircuitPlan, plan_circuits
from stepwire.testbed.scenario.parsing.document import Document
from stepwire.testbed.scenario.parsing.schema import ScenarioSettings
from stepwire.testbed.scenario.scenario import Scenario, circuit_settings
from stepwire.workloads.plan.tasks import Plan


class Estimators(NamedTuple):
    """What building needs from the models."""

    auto_timing: Callable[[Fabric, OcsSettings | None], AutoTiming]
    # From a plan as it was given and as its algorithms were fitted: the latter, with the waits that merging needs.
    with_merged_waits: Callable[[Fabric, AlgorithmChooser, Plan, Plan], Plan]
    least_iteration_s: Callable[[Fabric, CircuitPlan | None, Plan], float]


def transport_for(
    settings: ScenarioSettings, fabric: Fabric, effects: Sequence[Effect], retries: Retries | None
) -> Transport:
    with under("transport"):
        return choose_transport(settings.transport, fabric, effects, retries.timeout_s if retries else None)


def build_whole(
    settings: ScenarioSettings,
    name: str,
    document: Document,
    fabric: Fabric,
    estimators: Estimators,
    alter: Callable[[Fabric], Fabric],
    merge: bool,
) -> Scenario:
    """Raises `SettingError`. With `fold: true`, which a large job on circuits gets, those are left unplanned."""
    circuits, circuits_key = circuit_settings(settings)
    recording = recording_of(settings, fabric)
    if recording:
        counts = {"warmup": recording.rehearsal.warmup, "iterations": recording.iterations.stop}
        settings = settings.model_copy(update=counts)
    given = recording.patterns[0].plan if recording else plan_of(settings, fabric, merge)
    one_nic = for_gloo(settings.fabric, given)
    if one_nic:
        fabric = alter(one_nic.build(settings.seed))

    at_the_start = fabric_at_the_start(settings, fabric)
    timing = estimators.auto_timing(at_the_start, circuits)
    chooser = AlgorithmChooser(at_the_start, settings.nccl_variables, timing, partial(workload_key, settings))
    if recording:
        recording = recording.with_plans(partial(with_tcp_limits, fabric=fabric))
        plan = recording.patterns[0].plan
    else:
        plan = estimators.with_merged_waits(at_the_start, chooser, given, chooser.fit(given))
        plan = with_tcp_limits(plan, fabric)

    if circuits and settings.fold is None and not recording and has_many_pairs(plan):
        settings = settings.model_copy(update={"fold": True})

    @cache
    def whole_circuit_plan() -> CircuitPlan | None:
        with under(*circuits_key):
            return plan_circuits(circuits, fabric, plan, settings.warmup) if circuits else None

    def shortest_iteration_s() -> float:
        return estimators.least_iteration_s(fabric, whole_circuit_plan(), plan)

    circuit_plan = None if settings.fold else whole_circuit_plan()
    retries = retries_of(settings, fabric, plan)
    effects = effects_of(settings, fabric, plan, shortest_iteration_s, retries)
    if circuit_plan:
        circuit_plan = circuit_plan.during(fabric, effects)
    fabric = with_exact_queues(fabric, effects)
    if recording and circuit_plan:
        check_circuits(recording, circuit_plan)
    transport = transport_for(settings, fabric, effects, retries)
    if transport.name == "best-effort" and not settings.warmup:
        raise SettingError("warmup", "best-effort takes its first time-outs from the warm-up; give 1 or more")
    return Scenario(
        name=name,
        settings=settings,
        fabric=fabric,
        plan=plan,
        circuit_plan=circuit_plan,
        document=document,
        effects=effects,
        transport=transport,
        picked=chooser.picked,
        recording=recording,
        has_idle_nics=one_nic is not None,
    )
