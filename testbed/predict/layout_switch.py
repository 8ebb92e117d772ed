"""What a change of layout costs, and how many iterations repay it."""

from collections.abc import Callable
from typing import Any

from stepwire.monitoring.analysis.best import best_mean_s
from stepwire.monitoring.analysis.layout_switch import with_transfer_time
from stepwire.testbed.scenario.building.plans import cluster_of
from stepwire.testbed.scenario.scenario import Scenario, build
from stepwire.workloads.kinds.llm.settings import LlmSettings


def switch_figures(
    scenario: Scenario, time_s: float, best_of: Callable[[Scenario], dict[str, Any] | None]
) -> dict[str, Any] | None:
    """As under `switch` in results. `time_s` is the transfer's, and `best_of` gives a scenario's best prediction."""
    workload = scenario.settings.workload
    if not (isinstance(workload, LlmSettings) and workload.switch_to):
        return None
    layouts = workload.before_and_after(scenario.whole_plan.ranks)
    settings = [scenario.settings.model_copy(update={"workload": layout}) for layout in layouts]
    before, after = (best_of(build(each, scenario.name, scenario.document)) for each in settings)
    figures = {
        "bytes": sum(task.size_bytes for task in scenario.whole_plan.collectives),
        "iteration_before_s": before and best_mean_s(before),
        "iteration_after_s": after and best_mean_s(after),
        "fits": layouts[1].job(cluster_of(scenario.whole_fabric, scenario.settings.seed)).memory.fits,
        "doubts": list(dict.fromkeys(doubt for best in (before, after) if best for doubt in best["doubts"])),
    }
    return with_transfer_time(figures, time_s)
