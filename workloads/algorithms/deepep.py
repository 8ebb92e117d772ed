"""One leg of DeepEP's dispatch or combine: between the GPUs of a rail, or between those of a server.

As for NCCL, what its kernels take beyond the time of their messages is a declared wait.
"""

from stepwire.workloads.algorithms import direct
from stepwire.workloads.plan.schedule import Algorithm, Call, LibraryCall
from stepwire.workloads.plan.tasks import ConnectionLimit

SMS = 20  # that its kernels keep for themselves, by default
_TOKENS_IN_FLIGHT = 128 * SMS // 2  # to each peer on the rail: a queue of 128 on each channel, which takes two SMs
# Of NVLink's payload rate. It is fitted to DeepEP's own figures for one server of H800s: 153 and 158 GB/s.
_SCALE_UP_EFFICIENCY = 0.85
_KERNELS = 2  # one tells the peers how many tokens will come, and one moves them
_TURN_BYTES = 4 * 2**20
_ALL_AT_ONCE = Algorithm(("all_to_all",), direct.steps, direct.rounds, together=True)


def window(token_bytes: float) -> ConnectionLimit:
    return ConnectionLimit(_TOKENS_IN_FLIGHT * token_bytes, set_by="deepep", turn_bytes=_TURN_BYTES)


def misfit(call: Call) -> str | None:
    servers = call.grid.servers
    if servers and servers.interconnect.is_tcp and not servers.is_one:
        return "DeepEP needs RDMA between servers, and this fabric has sockets"
    return None


def deepep_call(call: Call, calls: int = 1) -> LibraryCall:
    servers = call.grid.servers
    assert servers
    rate_bps = servers.scale_up_bps if servers.is_one else servers.nic_bps
    efficiency = _SCALE_UP_EFFICIENCY if servers.is_one else servers.interconnect.all_to_all_efficiency
    sending_s = 8 * call.size * (call.ranks - 1) / call.ranks / rate_bps
    return LibraryCall(_ALL_AT_ONCE, sending_s * (1 / efficiency - 1) + calls * _KERNELS * servers.gpu.kernel_launch)
