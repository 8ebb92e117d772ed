"""Moves events and background flows onto the folded job."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from stepwire.emulator.faults.effects import Effect
from stepwire.emulator.graph.fabric import Fabric
from stepwire.testbed.predict.folding.subfabric import Subfabric
from stepwire.testbed.scenario.messages.loads import Loads


def affected_ranks(effect: Effect, fabric: Fabric) -> set[int]:
    ends = (end for link in effect.links for end in (fabric.links[link].a, fabric.links[link].b))
    slow = () if effect.slow_rank is None else (effect.slow_rank,)
    return {*slow, *(effect.flow or ()), *(end for end in ends if end < fabric.gpus)}


def folded_effects(
    effects: Sequence[Effect], whole: Fabric, part: Subfabric, loads: Loads, shares: Mapping[str, float]
) -> tuple[list[Effect], list[str]]:
    """The effects that the folded job can have, and a doubt for each that it has only in part."""
    folded = []
    doubts = []
    node = part.node_number
    for effect in effects:
        shared = [link for link in effect.links if loads.is_shared(link)]
        if any(link not in part.link_number or loads.bundles.width(link) > 1 for link in shared):
            doubts.append(
                f'Folding leaves out the event "{effect.title}", since one link there stands for several that it '
                "would tell apart. Expect a longer time."
            )
            continue
        route = whole.route(*effect.flow) if effect.flow else ()
        share = min(
            (shares.get(whole.links[hop >> 1].tier, 1) for hop in route if loads.is_shared(hop >> 1)), default=1
        )
        if share != 1:
            doubts.append(
                f'"{effect.title}" crosses a folded link, so it keeps its share of that link and not its rate.'
            )
        moved = replace(
            effect,
            links=frozenset(part.link_number[link] for link in effect.links if link in part.link_number),
            slow_rank=None if effect.slow_rank is None else node[effect.slow_rank],
            flow=effect.flow and (node[effect.flow[0]], node[effect.flow[1]]),
            flow_bps=effect.flow_bps * min(share, 1),
        )
        folded.append(moved)
    return folded, doubts
