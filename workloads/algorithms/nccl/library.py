"""One NCCL call: the messages of the algorithm that the tuner picks, and a wait for NCCL's own time.

The wait is what NCCL takes on an idle cluster beyond the time of its messages there. Links that are slower, longer or
shared then add to the call as they add to its messages.
"""

from functools import lru_cache, partial
from math import inf
from typing import NamedTuple

from stepwire.workloads.algorithms import direct
from stepwire.workloads.algorithms.chunk_pipeline import ChunkPipeline, EdgeGraph
from stepwire.workloads.algorithms.nccl import graphs
from stepwire.workloads.algorithms.nccl.buffers import limit_of
from stepwire.workloads.algorithms.nccl.channels import CHANNEL_BYTES, collective_channels
from stepwire.workloads.algorithms.nccl.multicast import MULTICAST
from stepwire.workloads.algorithms.nccl.pat import PAT
from stepwire.workloads.algorithms.nccl.rings import RingChannels
from stepwire.workloads.algorithms.nccl.timing import idle_time_s, transfer_s
from stepwire.workloads.algorithms.nccl.tuner import Candidate, Name, pick
from stepwire.workloads.plan.grid import Servers
from stepwire.workloads.plan.schedule import REDUCTIONS, Algorithm, Call, LibraryCall, Step
from stepwire.workloads.plan.tasks import Op

OPERATIONS: tuple[Op, ...] = (*REDUCTIONS, "all_to_all", "broadcast", "send")
# NCCL has many small chunks. Few and large ones make a run shorter, so more are used only where filling a deep pipeline
# would otherwise take longer than NCCL does.
_USUAL_CHUNKS = 32
_MAX_CHUNKS = 1024
_MIN_CHUNK_BYTES = 2**15
_FILL_SHARE = 0.04  # of the sending time, which filling may always take
_NEGLIGIBLE_DELAY = 0.01  # of a ring step's sending time
_SLICES_A_STEP = 2  # on each of NCCL's channels
_MAX_LANES = 4


def _remote_peers_first(servers: Servers, call: Call, me: int) -> list[Step]:
    """NCCL serves its peers side by side. Here, sending to other servers first keeps the NICs busy from the start."""
    count = len(servers.members)
    here = servers.server_of[me]
    place = servers.members[here].index(me)

    def distance(peer: int) -> tuple[int, int]:
        there = servers.server_of[peer]
        members = servers.members[there]
        return (there - here - 1) % count, (members.index(peer) - place) % len(members)

    return [
        step._replace(sends=tuple(sorted(step.sends, key=lambda sent: distance(sent.peer))))
        for step in direct.steps(call, me)
    ]


@lru_cache(maxsize=256)
def _grouped_sends(servers: Servers) -> Algorithm:
    return Algorithm(("all_to_all", "send"), partial(_remote_peers_first, servers), direct.rounds, together=True)


@lru_cache(maxsize=256)
def _rings(servers: Servers, rails: int, lanes: int, wire_ratio: float) -> Algorithm:
    return RingChannels(servers, rails, lanes).algorithm(wire_ratio)


@lru_cache(maxsize=64)
def _graph(servers: Servers, name: Name, channels: int) -> EdgeGraph:
    if name in ("Ring", "Tree"):
        return EdgeGraph((graphs.chains if name == "Ring" else graphs.trees)(servers, channels), servers)
    return EdgeGraph(graphs.sharp(servers) if name == "SHARP" else graphs.nvls(servers), servers)


@lru_cache(maxsize=256)
def _pipelined(pipeline: ChunkPipeline, op: Op, wire_ratio: float) -> Algorithm:
    return pipeline.algorithm(op, wire_ratio)


def _pipeline(graph: EdgeGraph, wire_bytes: float, channels: int, allowed_s: float) -> ChunkPipeline:
    servers = graph.servers
    most = min(max(int(wire_bytes / channels / _MIN_CHUNK_BYTES), 1), _MAX_CHUNKS)
    chunks = min(_USUAL_CHUNKS, most)
    enough_s = max(allowed_s / wire_bytes, (1 + _FILL_SHARE) * graph.round_s)
    while graph.byte_s(chunks) > enough_s and 2 * chunks <= most:
        chunks *= 2
    beat_s = wire_bytes / chunks * graph.round_s
    return ChunkPipeline(graph, chunks, lag=min(1 + round(servers.farthest_s / beat_s), chunks))


def _ring_byte_s(servers: Servers, channels: int) -> float:
    """For each byte that passes a ring's hop. One channel in turn leaves each GPU by its NIC, and not by NVLink."""
    count = len(servers.members)
    if count == 1:
        return 8 / servers.scale_up_bps
    inside = 1 if count % 2 or channels < servers.rails else 1 - 1 / channels
    return 8 * max(inside / servers.scale_up_bps if servers.ranks > count else 0, 1 / (channels * servers.nic_bps))


class _Messages(NamedTuple):
    algorithm: Algorithm
    time_s: float  # where only the GPUs' own ports limit them
    lanes: int = 1  # between two GPUs, each with a window of its own
    lane_bytes: float = 0.0  # that the busiest of those carries


def _ring_lanes(servers: Servers, piece_bytes: float) -> int:
    """NCCL cuts each step into slices, and passes one on while the next is sent. That hides a long link's delay.

    A server's other GPUs hide it as well, and between two ranks nothing is passed on.
    """
    added_s = servers.farthest_s - servers.nic_delay_s
    sending_s = 8 * piece_bytes / servers.nic_bps
    if servers.rails > 1 or servers.ranks < 3 or servers.circuits or added_s < _NEGLIGIBLE_DELAY * sending_s:
        return 1
    wanted = 2 if servers.farthest_s < sending_s / 2 else _MAX_LANES
    return max(min(wanted, _SLICES_A_STEP * collective_channels(servers), int(piece_bytes // CHANNEL_BYTES)), 1)


def _ring_messages(call: Call, servers: Servers, wire_ratio: float, rails: int) -> _Messages:
    count = len(servers.members)
    passes = len(call.passes)
    piece_bytes = call.size * wire_ratio / call.ranks
    steps = passes * (call.ranks - 1)
    lanes = _ring_lanes(servers, piece_bytes)
    sending_s = steps * piece_bytes * _ring_byte_s(servers, rails)
    delays_s = passes * ((call.ranks - count) * servers.scale_up_delay_s + (count - 1) * servers.nic_delay_s)
    if rails == 1:  # one lane sends while another's message is in flight
        time_s = max(sending_s / lanes + delays_s, sending_s + delays_s / steps)
    else:
        time_s = max(sending_s + servers.nic_delay_s, delays_s)
    return _Messages(_rings(servers, rails, lanes, wire_ratio), time_s, lanes, steps * piece_bytes / rails / lanes)


def _messages(call: Call, servers: Servers, picked: Candidate, rails: int, time_s: float) -> _Messages:
    wire_ratio = picked.protocol.wire_ratio
    several = len(servers.members) > 1
    others_bytes = call.size * (call.ranks - 1) / call.ranks
    if picked.algorithm == "Send/Recv":
        piece_bytes = call.size if call.op == "send" else call.size / call.ranks
        local = servers.rails - 1
        remote = servers.ranks - servers.rails
        sending_s = 8 * piece_bytes * max(local / servers.scale_up_bps, remote / servers.nic_bps)
        delay_s = servers.nic_delay_s if several else servers.scale_up_delay_s
        return _Messages(_grouped_sends(servers), delay_s + sending_s, lane_bytes=piece_bytes)
    if picked.algorithm == "Ring" and call.op != "broadcast":
        return _ring_messages(call, servers, wire_ratio, rails)
    if picked.algorithm == "PAT":
        delays_s = (call.ranks - 1).bit_length() * servers.nic_delay_s
        return _Messages(PAT, delays_s + 8 * others_bytes / servers.nic_bps, lane_bytes=call.size / 2)
    if call.op in ("all_gather", "reduce_scatter"):
        sent_bytes = call.size + (call.size / call.ranks if call.op == "reduce_scatter" else 0)
        return _Messages(MULTICAST, servers.scale_up_delay_s + 8 * sent_bytes / servers.scale_up_bps)
    graph = _graph(servers, picked.algorithm, rails)
    wire_bytes = call.size * wire_ratio
    pipeline = _pipeline(graph, wire_bytes, rails, time_s - graph.delay_s(servers.nic_delay_s))
    messages_s = wire_bytes * graph.byte_s(pipeline.chunks) + graph.delay_s(servers.nic_delay_s)
    trees = 2 if picked.algorithm in ("Tree", "NVLSTree") else 1
    return _Messages(_pipelined(pipeline, call.op, wire_ratio), messages_s, trees, wire_bytes / rails / trees)


def _rails_in_use(picked: Candidate, servers: Servers, size_bytes: float) -> int:
    rails = servers.driven_rails if len(servers.members) > 1 else 1  # in one server, all channels take the same links
    if picked.algorithm not in ("Ring", "Tree"):
        return rails
    piece_bytes = size_bytes / servers.ranks if picked.algorithm == "Ring" else size_bytes
    return min(max(int(piece_bytes // CHANNEL_BYTES), 1), rails)


def nccl_call(call: Call, calls: int = 1) -> LibraryCall:
    """`calls` equal calls share the buffer, and their messages are sent as those of one."""
    servers = call.grid.servers
    each_bytes = call.size / calls
    assert servers
    picked = pick(call.op, each_bytes, servers)
    rails = _rails_in_use(picked, servers, each_bytes)
    time_s = calls * idle_time_s(picked, each_bytes, servers)
    messages = _messages(call, servers, picked, rails, time_s)
    covered_s = messages.time_s
    if limit := limit_of(picked, servers, rails, messages.lanes):
        # While a call waits for credit, it does not also lose what it would lose at the NICs' full rate.
        limit = limit._replace(window_bytes=calls * limit.window_bytes)  # each of the calls begins with a whole window
        awaiting_s = calls * max(messages.lane_bytes / limit.window_bytes - 1, 0) * 2 * servers.farthest_s
        covered_s = max(covered_s, min(awaiting_s, transfer_s(picked, call.size)))
    described = f"{picked.algorithm} with {picked.protocol.name}"
    if len(servers.members) > 1 and picked.algorithm not in ("Send/Recv", "PAT"):
        described += f" on {rails} rails" if rails > 1 else " on 1 rail"
    made = LibraryCall(messages.algorithm, max(time_s - covered_s, 0.0), described, limit)
    if call.op != "send" or limit is None:
        return made
    # An RDMA receiver must first offer a slot. The sender goes on once the rest of the message is in its own slots.
    is_rdma = not servers.interconnect.is_tcp
    return made._replace(
        awaits_ready=is_rdma and limit.window_bytes < inf,
        meets=is_rdma and limit.window_bytes == inf,
        awaits_receipt=each_bytes > limit.window_bytes,
    )
