"""What the flow model expects of a run, which the time factor is chosen by."""

from collections import Counter
from dataclasses import replace
from math import inf
from statistics import fmean

from stepwire.emulator.faults.effects import lowest_rate_bps
from stepwire.emulator.graph.frames import PAYLOAD_BYTES
from stepwire.testbed.predict.solvers.flow import Timeline, job_iteration_times_s
from stepwire.testbed.predict.solvers.solvers import Solvers, solvers_for
from stepwire.testbed.run.scaling.distortion import Distortion
from stepwire.testbed.run.scaling.machine_delay import skew_response
from stepwire.testbed.scenario.scenario import Scenario
from stepwire.workloads.plan.tasks import Plan


class Forecast:
    """For a scenario whose bytes have been scaled, and whose time has not."""

    def __init__(self, distortion: Distortion, plan: Plan, byte_factor: int) -> None:
        scenario = distortion.scenario
        fabric = scenario.fabric
        self.byte_factor = byte_factor
        solvers = solvers_for(scenario, byte_factor, PAYLOAD_BYTES if byte_factor > 1 else 0)
        solvers = solvers._replace(most_slices=inf, overtaken=distortion.overtaken)
        self.timeline = solvers.simulate(plan)
        self.on_the_links = self.timeline.on_the_links()
        link_events = [effect for effect in scenario.effects if effect.links]
        has_limits = any(task.limit for task, _ in plan.distinct_collectives)  # which bind by the links' scaled rates
        model = solvers_for(scenario, byte_factor).alpha_beta if has_limits else distortion.model
        self.dependent_steps = model.dependent_steps(plan) + 2 * len(link_events)
        self.skew_response = skew_response(plan, solvers, self.timeline)
        self.shortest_job_s = min(map(sum, job_iteration_times_s(plan, self.timeline)), default=self.timeline.time_s)

        timelines = [self.timeline, *_with_events(scenario, solvers, plan, byte_factor)]
        if not scenario.circuit_plan:
            timelines += map(solvers.simulate, scenario.plans[1:])
        self.mean_iteration_s = fmean(timeline.time_s for timeline in timelines)
        # An ACK can wait behind data for as long as the data itself did.
        flows = (flow for timeline in timelines for flow in timeline.on_the_links().flows)
        self.round_trip_s = 2 * max((flow.end_s - flow.handed_over_s for flow in flows), default=0.0)
        ports = fabric.switches.ports if fabric.switches else 1
        self.slowest_bps = lowest_rate_bps(fabric, scenario.effects) / byte_factor / ports
        # Counted at each hop, and once more where it is made. It is in the scenario's units.
        self.background_bps = sum(
            effect.flow_bps * (len(fabric.route(*effect.flow)) + 1) for effect in scenario.effects if effect.flow
        )
        self.background_frames_per_s = 0.0
        if scenario.transport.uses_kernel_frames:
            self.background_frames_per_s = self.background_bps / (8 * byte_factor * PAYLOAD_BYTES)

        hop_bytes = [0.0] * len(fabric.hops)
        self.connection_bytes: Counter[tuple[int, int]] = Counter()
        for flow in self.timeline.flows:
            self.connection_bytes[flow.src, flow.dst] += flow.size_bytes
            for hop, share in solvers.paths.hop_shares(flow.path).items():
                hop_bytes[hop] += share * flow.size_bytes
        self.hop_bytes = list(map(round, hop_bytes))


def _with_events(scenario: Scenario, scaled: Solvers, plan: Plan, byte_factor: int) -> list[Timeline]:
    """Simulate each iteration in which an event begins, and the next one, as if no link were ever cut."""
    effects = [replace(effect, cut=False, retries=None).scaled(byte_factor, 1) for effect in scenario.effects]
    order = {number: 2 * i for i, number in enumerate(sorted({effect.iteration for effect in effects}))}
    effects = [replace(effect, iteration=order[effect.iteration]) for effect in effects]
    return scaled.simulate_with_events(plan, effects, 2 * len(order)) if effects else []
