"""`build`: from settings to a scenario, merged and folded as far as the models find right."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

from stepwire.emulator.graph.fabric import Fabric
from stepwire.errors import SettingError, under
from stepwire.progress import report
from stepwire.testbed.predict.loading.auto_timing import TimingAlone
from stepwire.testbed.predict.loading.fold_choice import circuit_plan_for, fold_for_a_run, quick_mean_s
from stepwire.testbed.predict.loading.merging import (
    MERGING_LIMIT,
    added_waits_s,
    may_differ,
    unmerged_messages,
    with_merged_waits,
)
from stepwire.testbed.predict.solvers.bound import link_bound
from stepwire.testbed.predict.solvers.solvers import Solvers
from stepwire.testbed.scenario import budgets
from stepwire.testbed.scenario.building.build import Estimators, build_whole
from stepwire.testbed.scenario.circuits.planning import CircuitPlan
from stepwire.testbed.scenario.cycle_collection import without_cycle_collection
from stepwire.testbed.scenario.parsing.document import Document
from stepwire.testbed.scenario.parsing.schema import ScenarioSettings
from stepwire.testbed.scenario.scenario import Scenario, circuit_settings
from stepwire.workloads.kinds.collective import CollectiveSettings
from stepwire.workloads.kinds.llm.settings import LlmSettings
from stepwire.workloads.plan.tasks import Plan


def _least_iteration_s(fabric: Fabric, circuit_plan: CircuitPlan | None, plan: Plan) -> float:
    paths = Solvers.of(fabric, circuit_plan, range(1)).paths
    return max(link_bound(plan, paths).time_s, plan.compute_time_s())


_ESTIMATORS = Estimators(TimingAlone, with_merged_waits, _least_iteration_s)


def build(
    settings: ScenarioSettings,
    name: str = "scenario",
    document: Document | None = None,
    alter: Callable[[Fabric], Fabric] = lambda fabric: fabric,
) -> Scenario:
    """Build the fabric and the plan. This rehearses a script, and runs the models where `algorithm` is `auto`.

    Raises `InputError` if the settings do not fit together. With a `document`, the error names the file and line.
    `alter` changes the fabric before anything is planned on it.
    """
    document = document or Document(name)
    try:
        return _build(settings, name, document, alter)
    except SettingError as error:
        raise document.error(error.key, str(error)) from None


def rebuilt(scenario: Scenario, **settings: object) -> Scenario:
    """The scenario with other values for these top-level settings."""
    return build(scenario.settings.model_copy(update=settings), scenario.name, scenario.document)


def message_by_message(scenario: Scenario) -> Scenario:
    """The same job, with nothing merged or folded."""

    def unmerged(workload: object) -> object:
        return workload.model_copy(update={"merge": False}) if isinstance(workload, LlmSettings) else workload

    settings = scenario.settings
    jobs = settings.jobs and tuple(job.model_copy(update={"workload": unmerged(job.workload)}) for job in settings.jobs)
    return rebuilt(scenario, workload=unmerged(settings.workload), jobs=jobs, fold=False)


def at_each_size(scenario: Scenario) -> dict[int, Scenario]:
    """For a collective with a list of sizes, the scenario at each size. No one scale would suit them all."""
    workload = scenario.settings.workload
    if not isinstance(workload, CollectiveSettings) or isinstance(workload.size, int):
        return {}
    return {size: rebuilt(scenario, workload=workload.model_copy(update={"size": size})) for size in workload.size}


@without_cycle_collection()
def _build(settings: ScenarioSettings, name: str, document: Document, alter: Callable[[Fabric], Fabric]) -> Scenario:
    report("building the fabric and the plan")
    with under("fabric"):
        fabric = alter(settings.fabric.build(settings.seed))
    whole = partial(build_whole, settings, name, document, fabric, _ESTIMATORS, alter)
    scenario = whole(merge=True)
    if scenario.plan.simplified:
        scenario = _merged_or_not(scenario, partial(whole, merge=False))
    if not scenario.settings.fold:
        return scenario
    circuits, circuits_key = circuit_settings(settings)
    with under(*circuits_key) if circuits else nullcontext():
        return fold_for_a_run(scenario) or replace(scenario, circuit_plan=circuit_plan_for(scenario.settings, scenario))


def _merged_or_not(merged: Scenario, build_unmerged: Callable[[], Scenario]) -> Scenario:
    """Where the flow model can follow the job unmerged, merging must be within 1% of that and add no long waits."""
    if not may_differ(merged.plan, merged.fabric, bool(merged.effects)):
        return replace(merged, merging_change=0.0)
    if unmerged_messages(merged.plan) > budgets.QUICK_MESSAGES:
        return merged
    unmerged = build_unmerged()
    if added_waits_s(merged.plan) > MERGING_LIMIT * merged.plan.compute_time_s():
        return unmerged
    merged_s = quick_mean_s(merged.settings, merged)
    unmerged_s = quick_mean_s(unmerged.settings, unmerged)
    if not (merged_s and unmerged_s):
        return merged
    change = merged_s / unmerged_s - 1
    return replace(merged, merging_change=change) if abs(change) < MERGING_LIMIT else unmerged
