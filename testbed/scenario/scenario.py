"""A `Scenario`, and how it is built from its settings."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import yaml

from stepwire.emulator.fabrics.ocs import OcsSettings
from stepwire.emulator.fabrics.sites import SitesSettings
from stepwire.emulator.faults.effects import Effect
from stepwire.emulator.graph.cut_through import cut_through_hops
from stepwire.emulator.graph.fabric import Fabric
from stepwire.emulator.roce.design import RoceDesign
from stepwire.emulator.transports.roce import RoceTransport
from stepwire.emulator.transports.settings import choose_transport
from stepwire.emulator.transports.transport import Transport
from stepwire.errors import InputError, SettingError, TooLargeError, under
from stepwire.progress import report
from stepwire.testbed.predict.loading.fold_choice import Folding, WholeJob
from stepwire.testbed.predict.loading.merging import (
    MERGING_LIMIT,
    MergedCalls,
    added_waits_s,
    may_differ,
    unmerged_messages,
)
from stepwire.testbed.predict.solvers.bound import link_bound
from stepwire.testbed.predict.solvers.solvers import Solvers, time_in_isolation
from stepwire.testbed.scenario.budgets import QUICK_MESSAGES
from stepwire.testbed.scenario.building.algorithm_choice import AlgorithmChooser
from stepwire.testbed.scenario.building.events import effects_of, fabric_at_the_start, retries_of, with_exact_queues
from stepwire.testbed.scenario.building.hardware import hardware_of
from stepwire.testbed.scenario.building.plans import check_circuits, for_gloo, plan_of, recording_of, workload_key
from stepwire.testbed.scenario.building.sockets import with_tcp_limits
from stepwire.testbed.scenario.circuits.planning import CircuitPlan, plan_circuits
from stepwire.testbed.scenario.cycle_collection import without_cycle_collection
from stepwire.testbed.scenario.parsing.document import Document, Key
from stepwire.testbed.scenario.parsing.schema import ScenarioSettings
from stepwire.workloads.actions.expansion import sending_pairs
from stepwire.workloads.kinds.collective import CollectiveSettings
from stepwire.workloads.plan.tasks import ConnectionLimit, Plan
from stepwire.workloads.script.recording import Recording


@dataclass(frozen=True)
class Scenario:
    """A checked scenario. Get one from `load`."""

    name: str
    settings: ScenarioSettings
    fabric: Fabric = field(repr=False)
    plan: Plan = field(repr=False)
    circuit_plan: CircuitPlan | None = field(repr=False)  # on circuits
    document: Document = field(repr=False)
    effects: tuple[Effect, ...] = field(repr=False)
    transport: Transport = field(repr=False)
    picked: dict[str, str] = field(repr=False)  # by collective: what `auto` or NCCL's tuner chose
    recording: Recording | None = field(repr=False)  # of a real program, whose commonest iteration is the plan
    label: str = field(default="", repr=False)  # for a sweep's point, the settings that tell it from the others
    folding: Folding | None = field(default=None, repr=False)  # set where `fabric` and `plan` are a folded job's
    has_idle_nics: bool = field(default=False, repr=False)  # which `fabric` leaves out
    merging_change: float | None = field(default=None, repr=False)  # in the iteration, where that is known

    @property
    def ranks(self) -> int:
        return self.fabric.gpus

    @property
    def whole_fabric(self) -> Fabric:
        return self.folding.whole_fabric if self.folding else self.fabric

    @property
    def whole_plan(self) -> Plan:
        return self.folding.whole_plan if self.folding else self.plan

    @property
    def whole_job(self) -> WholeJob:
        circuits = circuit_settings(self.settings)[0]
        spread = self.roce is not None and self.roce.config.spreads_over_paths and circuits is None
        return WholeJob(self.settings, self.fabric, self.plan, self.effects, circuits, spread)

    def folded(self, for_a_run: bool = False) -> "Scenario | None":
        """The same job on fewer ranks, if anything in it repeats."""
        if self.folding or self.recording:
            return None
        if (folding := self.whole_job.for_a_run() if for_a_run else self.whole_job.smallest()) is None:
            return None
        fold = folding.fold
        retries = retries_of(self.settings, self.fabric, self.plan)
        with under("transport"):
            transport = choose_transport(
                self.settings.transport, fold.fabric, fold.effects, retries and retries.timeout_s
            )
        return replace(
            self,
            fabric=fold.fabric,
            plan=fold.plan,
            circuit_plan=folding.circuit_plan,
            effects=fold.effects,
            transport=transport,
            folding=folding,
        )

    @property
    def iterations(self) -> range:
        """The iteration numbers. Warm-up iterations are negative."""
        return range(-self.settings.warmup, self.settings.iterations)

    @property
    def roce(self) -> RoceDesign | None:
        """The NICs and switches, under RoCE or best-effort delivery."""
        return self.transport.design if isinstance(self.transport, RoceTransport) else None

    @property
    def hardware(self) -> dict[str, Any]:
        """The network's parts, cost and power."""
        settings = self.settings.fabric.at_full_rate()
        is_whole = settings is self.settings.fabric and not self.has_idle_nics
        fabric = self.whole_fabric if is_whole else settings.build(self.settings.seed)
        return hardware_of(settings, fabric, circuit_settings(self.settings)[0])

    @property
    def tcp_limit(self) -> ConnectionLimit | None:
        """What the kernel holds each connection between servers to."""
        limits = (task.limit for task, _ in self.plan.distinct_collectives)
        return next((limit for limit in limits if limit and limit.is_tcps_own), None)

    @property
    def largest_jitter_s(self) -> float:
        of_links = (link.properties.jitter_s for link in self.fabric.links)
        return max([0.0, *of_links, *(effect.jitter_s for effect in self.effects)])

    @property
    def plans(self) -> list[Plan]:
        """`plan`, and any other plan that some iteration of a script follows."""
        return [pattern.plan for pattern in self.recording.patterns] if self.recording else [self.plan]

    @property
    def optics(self) -> list[dict[str, Any]]:
        """Each long-haul link's design."""
        return self.settings.fabric.optics() if isinstance(self.settings.fabric, SitesSettings) else []

    def models(self, byte_factor: int = 1, frame_bytes: int = 0) -> Solvers:
        fabric = self.fabric if byte_factor == 1 else self.fabric.scaled(byte_factor, 1)
        circuit_plan = self.circuit_plan and self.circuit_plan.scaled(byte_factor)
        models = Solvers.of(fabric, circuit_plan, self.iterations, frame_bytes, self.settings.flow_model or "fifo")
        models.paths.spread = self.roce is not None and self.roce.config.spreads_over_paths and not circuit_plan
        return models

    def error(self, key: Key, problem: str) -> InputError:
        """An error that names the key's file and line."""
        return self.document.error(key, problem)

    def too_large(self, key: Key, problem: str) -> TooLargeError:
        return TooLargeError(self.document.message(key, problem))

    @property
    def sizes(self) -> dict[int, "Scenario"]:
        """For a collective with a list of sizes, the scenario at each size. No one scale would suit them all."""
        workload = self.settings.workload
        if not isinstance(workload, CollectiveSettings) or isinstance(workload.size, int):
            return {}
        each = {size: {"workload": workload.model_copy(update={"size": size})} for size in workload.size}
        return {size: build(self.settings.model_copy(update=each[size]), self.name, self.document) for size in each}

    def rescaled(self, **given: int) -> "Scenario":
        scale = self.settings.scale.model_copy(update=given)
        return replace(self, settings=self.settings.model_copy(update={"scale": scale}))

    def without_folding(self) -> "Scenario":
        """A copy that the flow model does not fold of its own accord."""
        return replace(self, settings=self.settings.model_copy(update={"fold": bool(self.settings.fold)}))

    def with_frames(self, split: int, cut_through: bool) -> "Scenario":
        """A copy whose fabric has smaller frames on slow routes, or ports that store no frames."""
        hops = cut_through_hops(self.fabric, sending_pairs(self.plan)) if cut_through else frozenset()
        if (split, hops) == (self.fabric.split, self.fabric.cut_through):
            return self
        return replace(self, fabric=replace(self.fabric, split=split, cut_through=hops))

    @property
    def is_plain(self) -> bool:
        """Whether it is lossless TCP on a packet fabric, with no events, jitter, limit of TCP's own or real program."""
        unusual = (
            self.circuit_plan or self.effects or self.recording or self.transport.has_congestion_control or self.roce
        )
        return not (unusual or self.tcp_limit or any(link.properties.jitter_s for link in self.fabric.links))

    def to_yaml(self, **scale: float) -> str:
        """The scenario as self-contained YAML, with every default and the model's shape written out."""
        data = self.settings.model_dump(mode="json", exclude_none=True)
        data["scale"] |= scale
        return yaml.safe_dump(data, sort_keys=False, default_flow_style=None, width=110)


def build(settings: ScenarioSettings, name: str = "scenario", document: Document | None = None) -> Scenario:
    """Build the fabric and the plan. This rehearses a script, and runs the models where `algorithm` is `auto`.

    Raises `InputError` if the settings do not fit together. With a `document`, the error names the file and line.
    """
    document = document or Document(name)
    try:
        return _build(settings, name, document)
    except SettingError as error:
        raise document.error(error.key, str(error)) from None


@without_cycle_collection()
def _build(settings: ScenarioSettings, name: str, document: Document) -> Scenario:
    report("building the fabric and the plan")
    with under("fabric"):
        fabric = settings.fabric.build(settings.seed)
    scenario = _whole(settings, name, document, fabric, merge=True)
    if scenario.plan.simplified:
        scenario = _merged_or_not(scenario, partial(_whole, settings, name, document, fabric, merge=False))
    if not settings.fold:
        return scenario
    circuits, circuits_key = circuit_settings(settings)
    with under(*circuits_key) if circuits else nullcontext():
        return scenario.folded(for_a_run=True) or replace(scenario, circuit_plan=scenario.whole_job.circuit_plan())


def _merged_or_not(merged: Scenario, build_unmerged: Callable[[], Scenario]) -> Scenario:
    """Where the flow model can follow the job unmerged, merging must be within 1% of that and add no long waits."""
    if not may_differ(merged.plan, merged.fabric, bool(merged.effects)):
        return replace(merged, merging_change=0.0)
    if unmerged_messages(merged.plan) > QUICK_MESSAGES:
        return merged
    unmerged = build_unmerged()
    if added_waits_s(merged.plan) > MERGING_LIMIT * merged.plan.compute_time_s():
        return unmerged
    merged_s = merged.whole_job.mean_s()
    unmerged_s = unmerged.whole_job.mean_s()
    if not (merged_s and unmerged_s):
        return merged
    change = merged_s / unmerged_s - 1
    return replace(merged, merging_change=change) if abs(change) < MERGING_LIMIT else unmerged


def _whole(settings: ScenarioSettings, name: str, document: Document, fabric: Fabric, merge: bool) -> Scenario:
    circuits, circuits_key = circuit_settings(settings)
    if recording := recording_of(settings, fabric):
        counts = {"warmup": recording.trace.warmup, "iterations": recording.iterations.stop}
        settings = settings.model_copy(update=counts)
    given = recording.patterns[0].plan if recording else plan_of(settings, fabric, merge)
    if one_nic := for_gloo(settings.fabric, given):
        fabric = one_nic.build(settings.seed)
    at_the_start = fabric_at_the_start(settings, fabric)
    time_plans = partial(time_in_isolation, at_the_start, circuits)
    chooser = AlgorithmChooser(at_the_start, settings.nccl_variables, time_plans, partial(workload_key, settings))
    if recording:
        recording = recording.with_plans(partial(with_tcp_limits, fabric=fabric))
        plan = recording.patterns[0].plan
    else:
        plan = with_tcp_limits(MergedCalls(at_the_start, chooser).paying(given, chooser.fit(given)), fabric)
    retries = retries_of(settings, fabric, plan)

    @cache
    def whole_circuit_plan() -> CircuitPlan | None:
        with under(*circuits_key):
            return plan_circuits(circuits, fabric, plan, settings.warmup) if circuits else None

    def shortest_iteration_s() -> float:
        paths = Solvers.of(fabric, whole_circuit_plan(), range(1)).paths
        return max(link_bound(plan, paths).time_s, plan.compute_time_s())

    circuit_plan = None if settings.fold else whole_circuit_plan()
    effects = effects_of(settings, fabric, plan, shortest_iteration_s, retries)
    circuit_plan = circuit_plan and circuit_plan.during(fabric, effects)
    fabric = with_exact_queues(fabric, effects)
    if recording and circuit_plan:
        check_circuits(recording, circuit_plan)
    with under("transport"):
        transport = choose_transport(settings.transport, fabric, effects, retries and retries.timeout_s)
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


def circuit_settings(settings: ScenarioSettings) -> tuple[OcsSettings | None, Key]:
    """The settings of the fabric or the sites that have circuit switches, if any do, and their key."""
    fabric = settings.fabric
    if isinstance(fabric, SitesSettings):
        return fabric.circuits, ("fabric", "site") if fabric.site else ("fabric", "each_site", 0)
    return fabric if isinstance(fabric, OcsSettings) else None, ("fabric",)
