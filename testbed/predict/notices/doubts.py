"""Each known reason why a model's iteration time may be more than 3% from a measurement, in words."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

from stepwire.monitoring.analysis.best import DOUBT_THRESHOLD
from stepwire.testbed.predict.models.estimates import Estimate
from stepwire.testbed.predict.notices.caveats import CONGESTION_CONTROL, JITTER, LOSS_RECOVERY, SHARED_LINKS
from stepwire.testbed.predict.notices.merging import merging_doubts
from stepwire.testbed.predict.solvers.alpha_beta import window_overlap_s
from stepwire.testbed.predict.solvers.framing import framing_s, storing_s
from stepwire.testbed.predict.solvers.solvers import Solvers
from stepwire.testbed.scenario.budgets import MAX_MESSAGES
from stepwire.testbed.scenario.scenario import Scenario
from stepwire.units import format_time
from stepwire.workloads.actions.expansion import count_messages, is_native
from stepwire.workloads.plan.tasks import Collective, Groups

MODEL_ERROR_LIMIT = DOUBT_THRESHOLD - 0.01  # for what adds to the 1% that a virtual run's scale may add


@dataclass(frozen=True, kw_only=True)
class Variants:
    """The flow model's mean iteration as predicted, and with small changes. Each is left out if it costs too much."""

    mean_s: float
    other_sharing_s: float | None = None
    nudged_s: tuple[float, ...] = ()  # with ranks and messages a little early or late
    scaled_change: float = 0.0  # in the time, when a byte factor leaves gloo's rings fewer segments
    by_formula: bool = False  # it followed NCCL's windows so, since their slices were too many
    notices_wait_s: float = 0.0  # what those rings may lose when their notices queue behind segments


def _of_the_transport(scenario: Scenario, gaps: list[str]) -> Iterator[str]:
    if CONGESTION_CONTROL in gaps:
        yield (
            f"The model leaves out congestion control ({scenario.transport.kernel_congestion_control}), so it sends at "
            "the links' full rate. Expect a longer time."
        )
    if LOSS_RECOVERY in gaps and any(effect.retries for effect in scenario.effects):
        yield "The model counts NCCL's time-outs at a cut, and not the sending again of what was lost."
    elif LOSS_RECOVERY in gaps:
        yield (
            "Frames can be lost here, to a cut, a lossy link or a full buffer. The model leaves out loss recovery, so "
            "expect a longer time."
        )


def _of_packets(scenario: Scenario, models: Solvers, time_s: float) -> Iterator[str]:
    plan = scenario.plan
    model = models.alpha_beta
    if not plan.collectives:
        return
    jitter_s = scenario.largest_jitter_s
    if jitter_s and (added_s := 2 * jitter_s * model.dependent_steps(plan)) > MODEL_ERROR_LIMIT * time_s:
        yield f"The model leaves out jitter, which may add up to {format_time(added_s)}."
    if scenario.fabric.gpu and count_messages(plan) > MAX_MESSAGES:
        return  # only an emulation has gloo's headers
    if scenario.roce:
        stored_s = max(model.longest_paths(plan, partial(storing_s, scenario.roce.config.mtu_bytes), lambda _: 0.0))
        if stored_s > MODEL_ERROR_LIMIT * time_s:
            yield f"The messages are small. Storing and forwarding a packet may add up to {stored_s / time_s:.0%}."
        return
    framed_s = max(model.longest_paths(plan, framing_s, lambda _: 0.0))
    if framed_s > MODEL_ERROR_LIMIT * time_s:
        yield (
            "The messages are small. The model leaves out gloo's 96-byte headers and the time to store and forward a "
            f"frame, which may add up to {framed_s / time_s:.0%}."
        )


def _of_gloo(scenario: Scenario) -> Iterator[str]:
    largest: dict[str, int] = {}
    for task in (task for task, _ in scenario.plan.distinct_collectives if is_native(task)):
        largest[task.op] = max(largest.get(task.op, 0), task.groups.largest)
    if largest.get("all_to_all", 0) > 2:
        yield (
            "gloo's all-to-all sends in whatever order its peers' notices arrive, so several ranks can pick the same "
            "receiver. The model gives one order, and a run may take another."
        )
    if largest.get("broadcast", 0) > 3:
        yield (
            "The root of gloo's broadcast serves its children in whatever order their notices arrive. The model "
            "gives one order, and a run may take another."
        )


def _of_windows(scenario: Scenario, models: Solvers, time_s: float) -> Iterator[str]:
    """For a model that followed windows by formula."""
    if not any(task.limit and task.op != "send" for task, _ in scenario.plan.distinct_collectives):
        return
    added_s: defaultdict[Groups, float] = defaultdict(float)
    for index, task in enumerate(scenario.plan.tasks):
        if isinstance(task, Collective) and task.limit and task.op != "send":
            priced = models.alpha_beta.priced_rounds(index, task)[0]
            added_s[task.groups] += sum(
                window_overlap_s(task.op, rounds, p) for rounds, prices in priced for p in prices
            )
    share = max(added_s.values()) / time_s
    if share > DOUBT_THRESHOLD:
        yield (
            "Windows were followed by a formula, which leaves out that credits and ACKs queue behind data. That may "
            f"add up to {share:.0%}."
        )


def _shared(scenario: Scenario, models: Solvers, estimate: Estimate) -> list[str]:
    gaps = estimate.leaves_out or []
    return [
        *_of_the_transport(scenario, gaps),
        *_of_packets(scenario, models, estimate.iteration_time_s),
        *_of_gloo(scenario),
        *merging_doubts(scenario, models.alpha_beta, estimate.iteration_time_s),
    ]


def flow_doubts(scenario: Scenario, models: Solvers, estimate: Estimate, variants: Variants) -> list[str]:
    doubts = _shared(scenario, models, estimate)
    mean_s = variants.mean_s
    fifo_s = variants.other_sharing_s
    if variants.by_formula or scenario.tcp_limit:
        doubts += _of_windows(scenario, models, mean_s)
    if (
        models.sharing == "max-min"
        and not scenario.roce
        and (fifo_s is None or abs(mean_s / fifo_s - 1) > MODEL_ERROR_LIMIT)
    ):
        found = "" if fifo_s is None else f", which gives {format_time(fifo_s)}"
        doubts.append(f"`flow_model: max-min` shares links fairly. Real ports serve first come, first served{found}.")
    if abs(variants.scaled_change) > MODEL_ERROR_LIMIT:
        doubts.append(
            "gloo's ring waits for a handshake before each 1 MiB segment. `scale.bytes` leaves fewer segments, so "
            f"expect a run to differ by about {variants.scaled_change:+.0%}. Leave that key out to keep enough."
        )
    if variants.notices_wait_s > MODEL_ERROR_LIMIT * mean_s:
        doubts.append(
            "gloo's ring has links of unequal rates, and its handshakes queue behind its segments at the slower ones. "
            f"Their order is a race, which may add {variants.notices_wait_s / mean_s:.0%} to a run."
        )
    if any(abs(time_s / mean_s - 1) > DOUBT_THRESHOLD for time_s in variants.nudged_s):
        least_s = min(mean_s, *variants.nudged_s)
        most_s = max(mean_s, *variants.nudged_s)
        doubts.append(
            "The time depends on the exact order in which messages reach a port or a circuit. With ranks and messages "
            f"slightly early or late, the model gives {format_time(least_s)} to {format_time(most_s)}."
        )
    return doubts


def packet_doubts(scenario: Scenario, estimate: Estimate) -> list[str]:
    doubts = list(_of_gloo(scenario))
    counts = estimate.roce or {}
    if counts["marks"] or counts["drops"]:
        times_s = estimate.iteration_times_s or [estimate.iteration_time_s]
        doubts.append(
            "Marks and losses are random, and a small change in timing leads to others. A run is another sample: "
            "often 10% away, and further under heavy loss. "
            f"Iterations here took from {format_time(min(times_s))} to {format_time(max(times_s))}."
        )
    if (
        scenario.circuit_plan
        and scenario.circuit_plan.reconfigures
        and (counts["pauses"] or counts["marks"] or counts["drops"])
    ):
        doubts.append("In a run a circuit is switched only once its ACKs have arrived, which this model leaves out.")
    return doubts


def _may_overlap(scenario: Scenario) -> bool:
    """Whether two collectives can be under way at once: on two streams, or on different ranks."""
    tasks = {(task.stream, task.groups) for task in scenario.plan.collectives}
    return len({(stream, frozenset(groups.place)) for stream, groups in tasks}) > 1


def alpha_beta_doubts(
    scenario: Scenario, models: Solvers, estimate: Estimate, flow: Estimate | None, why_no_flow: str = ""
) -> list[str]:
    doubts = _shared(scenario, models, estimate)
    time_s = estimate.iteration_time_s
    gaps = estimate.leaves_out or []
    if estimate.raised_from_s:
        doubts.append(
            f"Alpha-beta's own figure of {format_time(estimate.raised_from_s)} is faster than the busiest link allows, "
            "so this is that link's bound. The true time is at least as long."
        )
        gaps = [gap for gap in gaps if gap != SHARED_LINKS]
    explained = CONGESTION_CONTROL, LOSS_RECOVERY, JITTER
    doubts += [f"Alpha-beta leaves out {gap}." for gap in gaps if gap not in explained]
    if not flow:
        doubts += _of_windows(scenario, models, time_s)
    if flow and abs(apart := time_s / flow.iteration_time_s - 1) > DOUBT_THRESHOLD:
        doubts.append(f"Alpha-beta is {apart:+.1%} from the flow model, which follows every message.")
    elif not flow and not doubts and _may_overlap(scenario):
        doubts.append(
            "Alpha-beta prices each collective alone. Collectives overlap here, and any links that they share make "
            "them slower."
        )
    elif not flow and not doubts and any(task.methods for task in scenario.plan.collectives):
        doubts.append("Alpha-beta only estimates how the chunks or rings of a collective queue behind each other.")
    return [why_no_flow, *doubts] if why_no_flow else doubts


def disagreements(estimates: Mapping[str, Estimate], variants: Variants | None) -> Iterator[str]:
    """Notes on models and sharings that are over 3% from the best prediction, and are no reason to doubt it."""
    flow = estimates.get("flow")
    alpha_beta = estimates.get("alpha_beta")
    if not (flow and variants):
        return
    if alpha_beta and abs(apart := alpha_beta.iteration_time_s / flow.iteration_time_s - 1) > DOUBT_THRESHOLD:
        yield f"The models disagree: alpha-beta is {apart:+.1%} from the flow model, which follows every message."
    fair_s = variants.other_sharing_s
    if flow.sharing == "fifo" and fair_s and abs(apart := fair_s / variants.mean_s - 1) > DOUBT_THRESHOLD:
        yield (
            "The way that links are shared matters. Ports here serve bytes in the order in which they come, so a "
            "faster sender takes more of a shared port, and a faster link can lengthen the iteration. Max-min fair "
            f"sharing would give {format_time(fair_s)} ({apart:+.1%})."
        )
