"""Frames that distort less, which allow a large run a larger byte factor."""

from dataclasses import replace

from stepwire.emulator.graph.cut_through import cut_through_hops
from stepwire.testbed.scenario.scenario import Scenario
from stepwire.workloads.actions.expansion import sending_pairs


def is_plain(scenario: Scenario) -> bool:
    """Whether it is lossless TCP on a packet fabric, with no events, jitter, limit of TCP's own or real program."""
    transport = scenario.transport
    if transport.has_congestion_control or not transport.uses_kernel_frames or scenario.tcp_limit:
        return False
    return not (scenario.circuit_plan or scenario.effects or scenario.recording or scenario.largest_jitter_s)


def with_frames(scenario: Scenario, split: int, cut_through: bool) -> Scenario:
    """A copy whose fabric has smaller frames on slow routes, or ports that store no frames."""
    fabric = scenario.fabric
    hops = cut_through_hops(fabric, sending_pairs(scenario.plan)) if cut_through else frozenset()
    if (split, hops) == (fabric.split, fabric.cut_through):
        return scenario
    return replace(scenario, fabric=replace(fabric, split=split, cut_through=hops))
