"""What packets add to a fluid: gloo's header on each message, and a frame stored at each link beyond the slowest."""

from stepwire.emulator.graph.frames import PAYLOAD_BYTES
from stepwire.testbed.predict.solvers.round_prices import RoundPrice
from stepwire.workloads.algorithms.gloo import NOTICE_BYTES
from stepwire.workloads.plan.schedule import Rounds

GLOO_HEADER_BYTES = 2 * NOTICE_BYTES  # on the sender's side of each message: a "send ready" notice and a preamble


def framing_s(rounds: Rounds, price: RoundPrice, split: int = 1) -> float:
    """The most that framing adds to these rounds."""
    frame_bytes = min(rounds.size * split, PAYLOAD_BYTES)
    return (rounds.count + rounds.depth - 1) * (frame_bytes * price.store_byte_s + GLOO_HEADER_BYTES * price.beta_s)


def storing_s(packet_bytes: int, rounds: Rounds, price: RoundPrice) -> float:
    """The most that storing and forwarding RoCE's packets adds to these rounds."""
    return (rounds.count + rounds.depth - 1) * min(rounds.size, packet_bytes) * price.store_byte_s
