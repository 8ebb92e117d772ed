"""Measures how much a plug-in, or an ACK for every packet, slows the data plane."""

from collections.abc import Sequence
from math import ceil, log2
from time import process_time

from stepwire.emulator.roce.data_plane import PACKET_HOP_S, DataPlane
from stepwire.emulator.roce.design import RoceDesign
from stepwire.emulator.roce.plug_ins import ending_endless_calls
from stepwire.emulator.roce.timers import NEVER_PS
from stepwire.testbed.predict.solvers.fluids import ModelledFlow
from stepwire.testbed.predict.solvers.packets import post_on
from stepwire.testbed.run.scaling.engine_costs import slowness

_FLOWS = 64
_TIMERS = 400_000
_TIMERS_AT_ONCE = 1000
_LONGEST_S = 1.0
_LEAST_S = 0.002  # of a trial that says anything


def scheme_slowness(design: RoceDesign, flows: Sequence[ModelledFlow], byte_factor: int) -> float:
    """How many times the usual cost a packet-hop has, when the largest flows start together.

    It is a power of two, so that noise seldom changes the scale. Raises `SchemeError`.
    """
    if not (design.config.has_plug_in or design.config.signalling.acks_every_packet):
        return 1.0
    plane = DataPlane(design)
    between_servers = (flow for flow in flows if any(design.buffers.ports[hop >> 1] for hop in flow.path.hops))
    with ending_endless_calls():
        for flow in sorted(between_servers, key=lambda flow: -flow.size_bytes)[:_FLOWS]:
            post_on(plane, flow, byte_factor)
        start_s = process_time()
        is_done = False
        while not is_done and plane.scheduler.fired < _TIMERS and process_time() - start_s < _LONGEST_S:
            is_done = plane.scheduler.run(NEVER_PS, _TIMERS_AT_ONCE)
    took_s = process_time() - start_s
    usual_s = sum(port.wire.data_packets for port in plane.ports) * PACKET_HOP_S * slowness()
    return 2.0 ** max(ceil(log2(max(took_s, _LEAST_S) / max(usual_s, _LEAST_S))), 0)
