"""A profile's recorded times, beside the modelled ones."""

from collections.abc import Iterator

from stepwire.results.prediction import Recorded, RecordedCollective
from stepwire.testbed.predict.solvers.alpha_beta import AlphaBeta
from stepwire.testbed.scenario.scenario import Scenario
from stepwire.workloads.plan.tasks import Collective


def _collectives(scenario: Scenario, alpha_beta: AlphaBeta) -> Iterator[RecordedCollective]:
    """A fold keeps the order of the whole job's tasks, and the time that each takes alone."""
    for index, (whole, task) in enumerate(zip(scenario.whole_plan.tasks, scenario.plan.tasks, strict=True)):
        if isinstance(task, Collective) and task.recorded_s is not None:
            yield {
                "name": task.name,
                "op": task.op,
                "ranks": whole.groups.largest,
                "bytes": task.size_bytes,
                "recorded_s": task.recorded_s,
                "modelled_s": alpha_beta.alone_s(index, task),
            }


def recorded_beside_modelled(scenario: Scenario, alpha_beta: AlphaBeta) -> Recorded | None:
    if (recorded_s := scenario.whole_plan.recorded_s) is None:
        return None
    return {"iteration_time_s": recorded_s, "collectives": list(_collectives(scenario, alpha_beta))}
