"""The FCTs of a job's own messages, where the model followed merged or folded ones in their place.

A job with few enough messages is followed again, whole. In a larger one, a call that was followed as it is keeps its
FCTs, and any other kind of call is followed once more by itself.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import accumulate
from math import log

from stepwire.emulator.graph.fabric import LinkRole
from stepwire.errors import InputError
from stepwire.monitoring.analysis.statistics import fct_statistics
from stepwire.results.figures import FctStatistics
from stepwire.testbed.predict.folding.single_calls import Sample, SingleCalls
from stepwire.testbed.predict.loading.build import message_by_message
from stepwire.testbed.predict.loading.merging import unmerged_messages
from stepwire.testbed.predict.models.estimates import is_measurable
from stepwire.testbed.predict.models.variants import simulate
from stepwire.testbed.predict.solvers.flow import Timeline, WorkLimitError
from stepwire.testbed.predict.solvers.fluids import ModelledFlow
from stepwire.testbed.predict.solvers.outages import AbortError
from stepwire.testbed.predict.solvers.solvers import solvers_for
from stepwire.testbed.scenario import budgets
from stepwire.testbed.scenario.messages.loads import Loads
from stepwire.testbed.scenario.scenario import Scenario
from stepwire.workloads.plan.tasks import Collective

_ALIKE = 1.05  # a ratio of sizes


def _statistics(messages: Mapping[float, float]) -> FctStatistics:
    """`messages` counts those with each FCT. The very longest is a matter of chance meetings, and is left out."""
    fcts_s = sorted(messages)
    so_far = list(accumulate(map(messages.__getitem__, fcts_s)))
    p50, p99 = (fcts_s[bisect_right(so_far, share * so_far[-1])] for share in (0.5, 0.99))
    return {"count": round(so_far[-1]), "p50": p50, "p99": p99, "max": None, "estimated": True}


class _Kinds:
    def __init__(self, scenario: Scenario) -> None:
        self._scenario = scenario
        folding = scenario.folding
        self._kept = folding.fold.ranks if folding else range(scenario.ranks)
        self._loads = folding.fold.loads if folding else Loads(scenario.fabric, self._kept, spread=False)
        self._known: dict[object, tuple[float, list[Sample]]] = {}

    def _of_one_call(
        self, task: Collective, group: tuple[int, ...], circuit_bps: float | None, are_held: bool
    ) -> Iterator[Sample]:
        """A pipeline's stages make nearly the same calls, and only the first of those is followed."""
        fabric = self._scenario.whole_fabric
        size_bytes = task.size_bytes / task.calls
        tiers = tuple(fabric.links[hop >> 1].tier for hop in fabric.route(min(group), max(group)))
        key = (
            task.parallelism,
            task.op,
            task.algorithm,
            task.skew,
            len(group),
            tiers,
            circuit_bps,
            are_held,
            round(log(size_bytes or 1, _ALIKE)),
        )
        if key not in self._known:
            self._known[key] = (
                size_bytes,
                SingleCalls(fabric, circuit_bps, are_held).samples(task, group, self._loads.of(task)[0]),
            )
        followed_bytes, samples = self._known[key]
        return (sample._replace(fct_s=sample.fct_s * size_bytes / followed_bytes) for sample in samples)

    def samples(self, indices: Sequence[int], flows: Sequence[ModelledFlow]) -> Iterator[Sample]:
        """These tasks send the same messages, and `flows` are what the model followed for them."""
        task = self._scenario.whole_plan.tasks[indices[0]]
        followed = self._scenario.plan.tasks[indices[0]].groups
        assert isinstance(task, Collective)
        groups = len(task.groups.members)
        if task.calls == 1 and followed.largest == task.groups.largest:
            yield from (Sample(flow.fct_s, groups / len(followed.members)) for flow in flows)
            return
        group, _ = task.groups.place[self._kept[followed.members[0][0]]]
        if len(group) == 1:
            return
        on_circuits = (8 / flow.path.byte_s for flow in flows if flow.path.slowest_link.role is LinkRole.CIRCUIT)
        held_s = dict.fromkeys(indices, 0.0)
        for flow in flows:
            held_s[flow.task] = max(held_s[flow.task], flow.handed_over_s - flow.start_s)
        waits_s = Counter(held_s.values())
        waits_s[0.0] += len(indices) * (task.calls - 1)  # a task's later calls find its circuits up
        are_held = any(flow.is_held for flow in flows)
        for fct_s, messages, is_first in self._of_one_call(task, group, next(on_circuits, None), are_held):
            for wait_s, count in waits_s.items() if is_first else [(0.0, len(indices) * task.calls)]:
                yield Sample(fct_s + wait_s, messages * count * groups)


def job_fcts(scenario: Scenario, timeline: Timeline, most_messages: int) -> FctStatistics | None:
    """`scenario` is the one that the model followed. None if it is the job itself."""
    is_merged = any(task.calls > 1 for task, _ in scenario.whole_plan.distinct_collectives)
    if scenario.recording or not (is_merged or scenario.folding):
        return None
    iterations = scenario.settings.iterations if scenario.effects else 1
    if unmerged_messages(scenario.whole_plan) * iterations <= most_messages:
        with suppress(InputError, WorkLimitError, AbortError):  # a circuit policy may refuse the whole job
            return _of_every_message(message_by_message(scenario))
    return None if scenario.effects else estimated_fcts(scenario, timeline)


def _of_every_message(whole: Scenario) -> FctStatistics | None:
    timelines = simulate(whole, solvers_for(whole)._replace(max_work=budgets.FLOW_WORK))
    fcts_s = [flow.fct_s for timeline in timelines for flow in timeline.flows if is_measurable(flow)]
    return fct_statistics(fcts_s) if fcts_s else None


def estimated_fcts(scenario: Scenario, timeline: Timeline) -> FctStatistics | None:
    alike: dict[object, list[int]] = defaultdict(list)
    for index, task in enumerate(scenario.whole_plan.tasks):
        if isinstance(task, Collective):
            alike[task.pattern, task.size_bytes, task.calls].append(index)
    by_task: dict[int, list[ModelledFlow]] = defaultdict(list)
    for flow in filter(is_measurable, timeline.flows):
        by_task[flow.task].append(flow)
    kinds = _Kinds(scenario)
    messages: dict[float, float] = defaultdict(float)
    for indices in alike.values():
        for sample in kinds.samples(indices, [flow for index in indices for flow in by_task[index]]):
            messages[sample.fct_s] += sample.messages
    return _statistics(messages) if messages else None
