"""What a change of layout costs, and how many iterations repay it."""

from collections.abc import Callable

from stepwire.monitoring.analysis.best import best_mean_s
from stepwire.monitoring.analysis.layout_switch import with_transfer_time
from stepwire.results.figures import (
    LayoutSwitch,
)
from stepwire.results.prediction import (
    Best,
)
from stepwire.testbed.predict.loading.build import rebuilt
from stepwire.testbed.scenario.building.plans import cluster_of
from stepwire.testbed.scenario.scenario import Scenario
from stepwire.workloads.kinds.llm.settings import LlmSettings


def switch_figures(
    scenario: Scenario, time_s: float, best_of: Callable[[Scenario], Best | None]
) -> LayoutSwitch | None:
    """`time_s` is the transfer's, and `best_of` gives a scenario's best prediction."""
    workload = scenario.settings.workload
    if not (isinstance(workload, LlmSettings) and workload.switch_to):
        return None
    old_layout, new_layout = workload.before_and_after(scenario.whole_plan.ranks)
    before = best_of(rebuilt(scenario, workload=old_layout))
    after = best_of(rebuilt(scenario, workload=new_layout))
    doubts = (doubt for best in (before, after) if best for doubt in best["doubts"])
    switch: LayoutSwitch = {
        "bytes": sum(task.size_bytes for task in scenario.whole_plan.collectives),
        "iteration_before_s": best_mean_s(before) if before else None,
        "iteration_after_s": best_mean_s(after) if after else None,
        "fits": new_layout.job(cluster_of(scenario.whole_fabric, scenario.settings.seed)).memory.fits,
        "doubts": list(dict.fromkeys(doubts)),
        "time_s": time_s,
        "iterations_to_repay": None,
    }
    return with_transfer_time(switch, time_s)
