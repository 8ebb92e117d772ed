"""One NCCL call: the messages of the algorithm that the tuner picks, and a wait for NCCL's own time.

The wait is what NCCL takes on an idle cluster beyond the time of its messages there. Links that are slower, longer or
shared then add to the call as they add to its messages.
"""

from functools import lru_cache, partial

from stepwire.workloads.algorithms import direct
from stepwire.workloads.algorithms.chunk_pipeline import ChunkPipeline, EdgeGraph
from stepwire.workloads.algorithms.nccl import graphs
from stepwire.workloads.algorithms.nccl.rings import RingChannels
from stepwire.workloads.algorithms.nccl.tuner import Candidate, Name, pick
from stepwire.workloads.plan.grid import Servers
from stepwire.workloads.plan.schedule import REDUCTIONS, Algorithm, Call, LibraryCall, Step
from stepwire.workloads.plan.tasks import Op

OPERATIONS: tuple[Op, ...] = (*REDUCTIONS, "all_to_all", "broadcast", "send")
_CHANNEL_BYTES = 4096  # a channel is used once it has this much of each piece: 8 bytes for each of 512 threads
# NCCL has many small chunks. Few and large ones make a run shorter, so more are used only where filling a deep pipeline
# would otherwise take longer than NCCL does.
_USUAL_CHUNKS, _MAX_CHUNKS, _MIN_CHUNK_BYTES = 32, 1024, 2**15
_FILL_SHARE = 0.04  # of the sending time, which filling may always take


def _remote_peers_first(servers: Servers, call: Call, me: int) -> list[Step]:
    """NCCL serves its peers side by side. Here, sending to other servers first keeps the NICs busy from the start."""
    count, here = len(servers.members), servers.server_of[me]
    place = servers.members[here].index(me)

    def distance(peer: int) -> tuple[int, int]:
        members = servers.members[there := servers.server_of[peer]]
        return (there - here - 1) % count, (members.index(peer) - place) % len(members)

    return [
        step._replace(sends=tuple(sorted(step.sends, key=lambda sent: distance(sent.peer))))
        for step in direct.steps(call, me)
    ]


@lru_cache(maxsize=256)
def _grouped_sends(servers: Servers) -> Algorithm:
    return Algorithm(("all_to_all", "send"), partial(_remote_peers_first, servers), direct.rounds)


@lru_cache(maxsize=256)
def _rings(servers: Servers, channels: int, wire_ratio: float) -> Algorithm:
    return RingChannels(servers, channels).algorithm(wire_ratio)


@lru_cache(maxsize=64)
def _graph(servers: Servers, name: Name, channels: int) -> EdgeGraph:
    if name in ("Ring", "Tree"):
        return EdgeGraph((graphs.chains if name == "Ring" else graphs.trees)(servers, channels), servers)
    return EdgeGraph(graphs.sharp(servers) if name == "SHARP" else graphs.nvls(servers), servers)


@lru_cache(maxsize=256)
def _pipelined(pipeline: ChunkPipeline, op: Op, wire_ratio: float) -> Algorithm:
    return pipeline.algorithm(op, wire_ratio)


def _pipeline(graph: EdgeGraph, wire_bytes: float, channels: int, allowed_s: float) -> ChunkPipeline:
    servers, most = graph.servers, min(max(int(wire_bytes / channels / _MIN_CHUNK_BYTES), 1), _MAX_CHUNKS)
    chunks = min(_USUAL_CHUNKS, most)
    enough_s = max(allowed_s / wire_bytes, (1 + _FILL_SHARE) * graph.round_s)
    while graph.byte_s(chunks) > enough_s and 2 * chunks <= most:
        chunks *= 2
    beat_s = wire_bytes / chunks * graph.round_s
    return ChunkPipeline(graph, chunks, lag=min(1 + round(servers.farthest_s / beat_s), chunks))


def _ring_byte_s(servers: Servers, channels: int) -> float:
    """For each byte that passes a ring's hop. One channel in turn leaves each GPU by its NIC, and not by NVLink."""
    if (count := len(servers.members)) == 1:
        return 8 / servers.scale_up_bps
    inside = 1 if count % 2 or channels < servers.rails else 1 - 1 / channels
    return 8 * max(inside / servers.scale_up_bps if servers.ranks > count else 0, 1 / (channels * servers.nic_bps))


def _messages(call: Call, servers: Servers, picked: Candidate, channels: int, time_s: float) -> tuple[Algorithm, float]:
    """The algorithm, and the time that its messages take where only the GPUs' own ports limit them."""
    wire_ratio, count = picked.protocol.wire_ratio, len(servers.members)
    delay_s, wire_bytes = servers.nic_delay_s if count > 1 else servers.scale_up_delay_s, call.size * wire_ratio
    if picked.algorithm == "Send/Recv":
        return _grouped_sends(servers), delay_s + call.size * picked.byte_s
    if picked.algorithm == "Ring" and call.op != "broadcast":
        passes = len(call.passes)
        sending_s = passes * (call.ranks - 1) * wire_bytes / call.ranks * _ring_byte_s(servers, channels)
        delays_s = passes * ((call.ranks - count) * servers.scale_up_delay_s + (count - 1) * servers.nic_delay_s)
        # One channel sends while another's message is in flight.
        messages_s = sending_s + delays_s if channels == 1 else max(sending_s + delay_s, delays_s)
        return _rings(servers, channels, wire_ratio), messages_s
    graph = _graph(servers, picked.algorithm, channels)
    pipeline = _pipeline(graph, wire_bytes, channels, time_s - graph.delay_s(servers.nic_delay_s))
    messages_s = wire_bytes * graph.byte_s(pipeline.chunks) + graph.delay_s(servers.nic_delay_s)
    return _pipelined(pipeline, call.op, wire_ratio), messages_s


def nccl_call(call: Call, calls: int = 1) -> LibraryCall:
    """`calls` equal calls share the buffer, and their messages are sent as those of one."""
    servers, each_bytes = call.grid.servers, call.size / calls
    assert servers
    picked = pick(call.op, each_bytes, servers)
    channels = servers.rails if len(servers.members) > 1 else 1  # inside one server, all channels take the same links
    if picked.algorithm in ("Ring", "Tree"):
        piece_bytes = each_bytes / call.ranks if picked.algorithm == "Ring" else each_bytes
        channels = min(max(int(piece_bytes // _CHANNEL_BYTES), 1), channels)
    time_s = calls * picked.time_s(each_bytes, servers)
    algorithm, messages_s = _messages(call, servers, picked, channels, time_s)
    described = f"{picked.algorithm} with {picked.protocol.name}"
    if len(servers.members) > 1 and picked.algorithm != "Send/Recv":
        described += f" on {channels} rails" if channels > 1 else " on 1 rail"
    return LibraryCall(algorithm, max(time_s - messages_s, 0.0), described)
