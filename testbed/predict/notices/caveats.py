"""What each model leaves out of a scenario, and what else to know when reading its numbers."""

from collections.abc import Iterator

from stepwire.emulator.graph.fabric import LinkRole
from stepwire.testbed.predict.models.estimates import Estimate
from stepwire.testbed.predict.notices.merging import merging_notes
from stepwire.testbed.predict.solvers.alpha_beta import AlphaBeta, rounds_time_s
from stepwire.testbed.predict.solvers.solvers import Solvers
from stepwire.testbed.scenario.scenario import Scenario
from stepwire.units import format_time
from stepwire.workloads.actions.expansion import is_native
from stepwire.workloads.plan.tasks import Collective

SHARED_LINKS = "links that several senders share"
JITTER = "jitter"
LOSS_RECOVERY = "loss recovery"
CONGESTION_CONTROL = "congestion control"


def left_out(scenario: Scenario, model: str, estimate: Estimate, models: Solvers) -> list[str]:
    """What a model does not cover in this scenario. Call it after the model has made its prediction."""
    effects = scenario.effects
    simple = model == "alpha_beta"
    background = any(effect.flow for effect in effects)
    gaps = {
        SHARED_LINKS: simple and (models.alpha_beta.has_contention or estimate.raised_from_s is not None),
        "that few of a ring's steps wait for the long haul": simple
        and _has_few_long_haul_steps(scenario, models.alpha_beta),
        "the order in which the policy serves collectives": simple
        and bool(scenario.circuit_plan and scenario.circuit_plan.reordered),
        "timed events": simple and any(not effect.flow for effect in effects),
        "background flows": simple and background,
        "bursts that overtake background flows": background and not simple and models.sharing == "max-min",
        "contention between jobs": simple and len(scenario.plan.jobs) > 1,
        # RoCE has doubts of its own, for the ports that are really congested.
        LOSS_RECOVERY: bool(scenario.roce.lossy_links) if scenario.roce else scenario.transport.may_drop,
        CONGESTION_CONTROL: scenario.transport.kernel_congestion_control is not None,
        JITTER: scenario.largest_jitter_s > 0,
    }
    return [gap for gap, applies in gaps.items() if applies]


def _has_few_long_haul_steps(scenario: Scenario, alpha_beta: AlphaBeta) -> bool:
    """Whether alpha-beta charges every round of a ring for a long-haul delay that only some messages have."""
    if not scenario.fabric.has_long_haul:
        return False
    tasks = {
        (task.pattern, task.size_bytes): (index, task)
        for index, task in enumerate(scenario.plan.tasks)
        if isinstance(task, Collective)
    }
    return any(
        rounds.count > 2
        and 0 < dict(price.crossings).get(LinkRole.LONG_HAUL, 0) < len(group)
        and price.alpha_s > 0.05 * rounds.size * price.beta_s
        for index, task in tasks.values()
        for group, priced in zip(task.groups.members, alpha_beta.priced_rounds(index, task), strict=True)
        for rounds, prices in priced
        for price in prices
    )


def notes_for(scenario: Scenario, models: Solvers) -> list[str]:
    notes = [*scenario.plan.notes, *merging_notes(scenario), *_gloo_notes(scenario, models.alpha_beta)]
    recording = scenario.recording
    if recording and any(recording.measured):
        notes.append("The program's iterations differ. Alpha-beta, and links' planned bytes, are for the commonest.")
    if recording and recording.trace.for_gpus:
        notes.append(
            "The script was written for GPUs. Its NCCL process groups run on gloo, with gloo's algorithms, and its "
            "CUDA tensors stay on the CPU."
        )
    if recording and recording.trace.overruns:
        notes.append("Some calls outlast their iteration in the program. Here each iteration waits for its own.")
    return notes


def realism_notes(scenario: Scenario) -> Iterator[str]:
    """How the scenario relates to a real cluster. Doubts only concern how the models relate to the emulation."""
    gpu = scenario.fabric.gpu
    algorithms = {task.algorithm for task, _ in scenario.plan.distinct_collectives}
    if scenario.settings.nccl and "nccl" not in algorithms:
        yield "Nothing here uses `algorithm: nccl`, so the `nccl` keys change nothing."
    if gpu is None:
        if algorithms - {"nccl"} and not scenario.fabric.interconnect:
            yield "This is a textbook cluster, with ideal links and no NCCL. For a real one, set `fabric.gpu`."
        return
    explicit = {task.algorithm for task, _ in scenario.plan.distinct_collectives if not task.wait_s}
    if others := sorted(explicit - {"nccl"}):
        yield f"Only `algorithm: nccl` and `auto` have software latency. It is left out of: {', '.join(others)}."
    if gpu.interconnect and scenario.fabric.interconnect and gpu.interconnect != scenario.fabric.interconnect.name:
        yield f"The profile's network constants are those of {gpu.interconnect}, so this fabric does not use them."
    if scenario.fabric.has_long_haul and "nccl" in algorithms and scenario.settings.nccl_variables.tuned:
        yield "With `nccl: tuned`, no buffer of NCCL's limits the long haul. Leave it out to see what to set for that."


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
        priced = (each for group in alpha_beta.priced_rounds(index, task) for each in group)
        for rounds, price in ((rounds, price) for rounds, prices in priced for price in prices):
            unhindered_s = price.alpha_s + rounds.count * rounds.size * price.beta_s
            if rounds.window > 1 and rounds_time_s(rounds, price) > 1.25 * unhindered_s:
                notes["window"] = (
                    f"gloo's window limits {task.name}, not the links' rate: only two segments are in flight, and "
                    f"each waits out a round trip of {format_time(price.alpha_s)}."
                )
    return list(notes.values())
