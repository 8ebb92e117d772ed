"""Refuses measurements that the scenario's hardware could not have made."""

from stepwire.errors import InputError
from stepwire.gpus import GpuProfile
from stepwire.testbed.tools.calibration.measurements import Measurement
from stepwire.units import format_time
from stepwire.workloads.plan.grid import Servers
from stepwire.workloads.plan.tasks import Collective

_CLOCKS = 0.98  # what a printed time may be short by


def check_collective(measured: Measurement, task: Collective, servers: Servers) -> None:
    """Whatever the algorithm, a GPU and a server must each receive what they lack, at no more than the line rate."""
    whole = task.op in ("all_reduce", "broadcast")
    nic_bps = servers.nic_bps / servers.interconnect.nic_efficiency if not servers.interconnect.is_tcp else float("inf")
    if servers.is_one:
        links = "NVLink"
        rate_bps = servers.scale_up_bps / servers.gpu.scale_up_efficiency
        lacking = 1.0 if whole else 1 - 1 / servers.ranks
    else:
        largest = max(map(len, servers.members))
        links = "NICs"
        rate_bps = max(largest, 1 / servers.nics_per_gpu) * nic_bps
        lacking = (1.0 if whole else 1 - largest / servers.ranks) * (largest if task.op == "all_to_all" else 1)
    least_s = 8 * task.size_bytes * lacking / rate_bps
    if measured.time_s < _CLOCKS * least_s:
        problem = f"{measured.name} took {format_time(measured.time_s)}, and the scenario's {links} would need at least"
        raise InputError(
            f"{measured.place}: {problem} {format_time(least_s)}; check the scenario's GPU, NICs and servers"
        )


def check_compute(measured: Measurement, gpu: GpuProfile) -> None:
    share = gpu.matmul_efficiency / gpu.compute_slowdown
    if share > 1:
        problem = f"to be so fast, the GPU's matmuls would run at {share:.0%} of its peak"
        raise InputError(f"{measured.place}: {problem}; check that the scenario has this job's batch, model and GPU")
