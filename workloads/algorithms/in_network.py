"""All-reduce in the switches, as in SwitchML (Sapio et al., 2021). A rank sends and receives its buffer once."""

from stepwire.workloads.algorithms.chunk_pipeline import ChunkPipeline, EdgeGraph, up_and_down
from stepwire.workloads.plan.schedule import Algorithm, Call


def misfit(call: Call) -> str | None:
    if call.grid.servers and call.grid.servers.whole_tree:
        return None
    return "in-network needs a packet switch that every rank of the group reaches without passing through a GPU"


def in_network(call: Call, chunks: int) -> Algorithm:
    servers = call.grid.servers
    assert servers
    return ChunkPipeline(EdgeGraph(up_and_down(servers.whole_tree, range(1)), servers), chunks).algorithm("all_reduce")
