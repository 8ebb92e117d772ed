"""Notices on gloo's own collectives."""

from collections.abc import Iterable, Iterator

from stepwire.notices import Notice, doubt, note
from stepwire.testbed.predict.findings import MODEL_ERROR_LIMIT, Finding, Situation
from stepwire.testbed.predict.solvers.alpha_beta import rounds_time_s
from stepwire.testbed.scenario.scenario import Scenario
from stepwire.units import format_time
from stepwire.workloads.actions.expansion import is_native
from stepwire.workloads.plan.tasks import Collective

_HELD_BACK = 1.25  # times what the links alone would need


def _own_collectives(scenario: Scenario) -> Iterator[tuple[int, Collective]]:
    for index, task in enumerate(scenario.plan.tasks):
        if isinstance(task, Collective) and is_native(task):
            yield index, task


def _largest_group(scenario: Scenario, op: str) -> int:
    tasks = (task for task, _ in scenario.plan.distinct_collectives if is_native(task) and task.op == op)
    return max((task.groups.largest for task in tasks), default=0)


def _held_back_by_the_window(situation: Situation, index: int, task: Collective) -> Iterator[Notice]:
    for group in situation.solvers.alpha_beta.priced_rounds(index, task):
        for rounds, prices in group:
            for price in prices:
                unhindered_s = price.alpha_s + rounds.count * rounds.size * price.beta_s
                if rounds.window > 1 and rounds_time_s(rounds, price) > _HELD_BACK * unhindered_s:
                    text = (
                        f"gloo's window limits {task.name}, not the links' rate: only two segments are in flight, and "
                        f"each waits out a round trip of {format_time(price.alpha_s)}."
                    )
                    yield note("gloo-window", text, "workload.algorithm")


def habits(situation: Situation) -> Iterable[Notice]:
    """One notice for each way in which gloo is slower than a plain ring."""
    by_code: dict[str, Notice] = {}
    for index, task in _own_collectives(situation.scenario):
        found = list(_held_back_by_the_window(situation, index, task))
        if task.op == "reduce_scatter":
            text = (
                "gloo's reduce-scatter is a whole all-reduce, of which each rank keeps a slice. "
                "It moves twice the bytes of `algorithm: ring`."
            )
            found.insert(0, note("gloo-reduce-scatter", text, "workload.algorithm"))
        by_code |= {notice.code: notice for notice in found}
    return by_code.values()


def order_of_peers(finding: Finding) -> Iterator[Notice]:
    if _largest_group(finding.scenario, "all_to_all") > 2:
        text = (
            "gloo's all-to-all sends in whatever order its peers' notices arrive, so several ranks can pick the same "
            "receiver. The model gives one order, and a run may take another."
        )
        yield doubt("gloo-all-to-all-order", text, "workload.algorithm")
    if _largest_group(finding.scenario, "broadcast") > 3:
        text = (
            "The root of gloo's broadcast serves its children in whatever order their notices arrive. The model "
            "gives one order, and a run may take another."
        )
        yield doubt("gloo-broadcast-order", text, "workload.algorithm")


def scaled_segments(finding: Finding) -> Iterator[Notice]:
    variants = finding.variants
    assert variants
    if abs(variants.scaled_change) > MODEL_ERROR_LIMIT:
        text = (
            "gloo's ring waits for a handshake before each 1 MiB segment. `scale.bytes` leaves fewer segments, so "
            f"expect a run to differ by about {variants.scaled_change:+.0%}. Leave that key out to keep enough."
        )
        yield doubt("gloo-segments", text, "scale.bytes")
    if variants.notices_wait_s > MODEL_ERROR_LIMIT * variants.mean_s:
        text = (
            "gloo's ring has links of unequal rates, and its handshakes queue behind its segments at the slower ones. "
            f"Their order is a race, which may add {variants.notices_wait_s / variants.mean_s:.0%} to a run."
        )
        yield doubt("gloo-handshakes", text, "workload.algorithm")
