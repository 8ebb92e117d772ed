"""What the models do not cover in a scenario, and what else to know when reading their numbers."""

from collections import defaultdict

from stepwire.emulator.graph.fabric import LinkRole
from stepwire.testbed.loading.scenario import Scenario
from stepwire.testbed.models.alpha_beta import AlphaBeta, rounds_time_s
from stepwire.testbed.models.suite import Models
from stepwire.units import format_time
from stepwire.workloads.actions.expansion import is_native, pattern_of
from stepwire.workloads.plan.tasks import Collective


def left_out(scenario: Scenario, model: str, models: Models) -> list[str]:
    """What a model does not cover in this scenario. Call it after the model has made its prediction."""
    sharing = models.sharing_for(scenario.plan)
    effects, simple = scenario.effects, model == "alpha_beta"
    jitter = any(link.properties.jitter_s for link in scenario.fabric.links) or any(
        effect.jitter_s for effect in effects
    )
    background = any(effect.flow for effect in effects)
    gaps = {
        "links that several senders share": simple and models.alpha_beta.has_contention,
        "that few of a ring's steps wait for the long haul": simple
        and _has_few_long_haul_steps(scenario, models.alpha_beta),
        "timed events": simple and any(not effect.flow for effect in effects),
        "background flows": simple and background,
        "bursts that overtake background flows": background and not simple and sharing == "max-min",
        "contention between jobs": simple and len(scenario.plan.jobs) > 1,
        "loss recovery": scenario.transport.may_drop,
        "congestion control": scenario.transport.has_congestion_control,
        "jitter": jitter,
    }
    return [gap for gap, applies in gaps.items() if applies]


def _has_few_long_haul_steps(scenario: Scenario, alpha_beta: AlphaBeta) -> bool:
    """Whether alpha-beta charges every round of a ring for a long-haul delay that only some messages have."""
    if not scenario.fabric.has_long_haul:
        return False
    return any(
        rounds.count > 2
        and 0 < dict(price.crossings).get(LinkRole.LONG_HAUL, 0) < len(group)
        and price.alpha_s > 0.05 * rounds.size * price.beta_s
        for task in {(pattern_of(task), task.size_bytes): task for task in scenario.plan.collectives}.values()
        for group, priced in zip(task.groups.members, alpha_beta.priced_rounds(0, task), strict=True)
        for rounds, prices in priced
        for price in prices
    )


def notes_for(scenario: Scenario, alpha_beta: AlphaBeta) -> list[str]:
    notes = [*scenario.plan.notes, *_gloo_notes(scenario, alpha_beta)]
    if not scenario.fabric.lossless or any(link.properties.jitter_s for link in scenario.fabric.links):
        notes.append("The models leave out loss, jitter and finite buffers, so they predict the fabric without them.")
    if (recording := scenario.recording) and any(recording.measured):
        notes.append("The program's iterations differ. Alpha-beta, and links' planned bytes, are for the commonest.")
    if recording and recording.trace.overruns:
        notes.append("Some calls outlast their iteration in the program. Here each iteration waits for its own.")
    picked: dict[str, list[str]] = defaultdict(list)
    for task, algorithm in scenario.picked.items():
        picked[algorithm].append(task)
    for algorithm, tasks in picked.items():
        more = f" and {len(tasks) - 1} more" if len(tasks) > 1 else ""
        notes.append(f'auto picked {algorithm} for "{tasks[0]}"{more}.')
    return notes


def _gloo_notes(scenario: Scenario, alpha_beta: AlphaBeta) -> list[str]:
    notes = {}
    for index, task in enumerate(scenario.plan.tasks):
        if not (isinstance(task, Collective) and is_native(task)):
            continue
        if task.op == "reduce_scatter":
            notes["double"] = (
                "gloo's reduce-scatter is a whole all-reduce, of which each rank keeps a slice. "
                "It moves twice the bytes of `algorithm: ring`."
            )
        if task.op == "all_to_all":
            notes["order"] = (
                "gloo's all-to-all sends in whatever order its peers' notices arrive, so several ranks can pick the "
                "same receiver and its time varies. The models give the best order."
            )
        priced = (each for group in alpha_beta.priced_rounds(index, task) for each in group)
        for rounds, price in ((rounds, price) for rounds, prices in priced for price in prices):
            unhindered_s = price.alpha_s + rounds.count * rounds.size * price.beta_s
            if rounds.window > 1 and rounds_time_s(rounds, price) > 1.25 * unhindered_s:
                notes["window"] = (
                    f"gloo's window limits {task.name}, not the links' rate: only two segments are in flight, and "
                    f"each waits out a round trip of {format_time(price.alpha_s)}."
                )
    return list(notes.values())
