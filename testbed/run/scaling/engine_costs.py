"""What each engine costs on this machine. The scale planner works from these figures."""

import os
import socket
from dataclasses import dataclass
from functools import cache
from math import floor
from pathlib import Path
from time import perf_counter

import psutil

from stepwire.emulator.roce.data_plane import PACKET_HOP_S

FCT_LIMIT = 0.05  # on the median FCT: for the byte factor's distortion, and again for the machine's delays
_REFERENCE_DATAGRAM_S = 4e-6  # on the machine where the costs below were measured (docs/figures.md)


@dataclass(frozen=True, kw_only=True)
class EngineCosts:
    distortion: float  # the share of an iteration that the byte factor may add, by default
    machine_error: float  # the share that the machine's own delays may add before a run is inconclusive
    aim: float  # the share of that limit which the planner aims to use
    message_s: float  # what the machine adds to a message, on the clock that ranks read
    jumbo_message_s: float  # the same where a message is a few jumbo frames, so that ranks wait less for a core
    longest_stall_s: float  # the longest single delay to expect
    frame_s: float  # real time to allow a frame on one hop: about twice what it takes
    packet_s: float  # the same for one of RoCE's packets
    handover_s: float  # for a frame to enter its first link
    free_iteration_s: float  # how far an iteration can be stretched at no cost in wall time
    wall_start_s: float
    wall_node_s: float
    wall_frame_s: float  # where the clock is virtual: real time for a frame on one hop
    wall_packet_s: float
    work_slowness: float  # clock time for each second of a real program's work, with every rank at it
    host_rank_bytes: int  # the host's own memory for a rank in a guest: its page tables and mappings
    real_time: bool


@cache
def slowness() -> float:
    """How many times slower than the reference machine this kernel passes datagrams. Measuring takes about 10 ms."""
    near, far = socket.socketpair(type=socket.SOCK_DGRAM)
    with near, far:
        frame = bytes(1500)
        best_s = float("inf")
        for _ in range(40):
            start_s = perf_counter()
            for _ in range(100):
                near.send(frame)
                far.recv(2048)
            best_s = min(best_s, (perf_counter() - start_s) / 100)
    # In coarse steps, so that noise does not change the scale from run to run.
    return max(floor(best_s / _REFERENCE_DATAGRAM_S * 2) / 2, 1.0)


def available_memory_bytes() -> int:
    available = psutil.virtual_memory().available
    limit = Path("/sys/fs/cgroup/memory.max")  # a container's
    given = limit.read_text().strip() if limit.exists() else ""
    return min(available, int(given)) if given.isdecimal() else available


def budget(engine: str, ranks: int) -> EngineCosts:
    slow = slowness()
    packet_s = PACKET_HOP_S * slow
    if engine == "virtual":
        message_s = 4e-6 + 0.05e-6 * ranks  # every rank's clock reads move the one clock
        return EngineCosts(
            distortion=0.01,
            machine_error=0.01,
            aim=0.1,
            message_s=message_s,
            jumbo_message_s=message_s,
            longest_stall_s=2e-6 * ranks,
            frame_s=0.0,
            packet_s=0.0,
            handover_s=4e-9,
            free_iteration_s=10.0,
            wall_start_s=7 * slow,
            wall_node_s=0.28 * (1 + ranks / 1024) * slow,
            wall_frame_s=30e-6 * (1 + ranks / 1024) * slow,
            wall_packet_s=packet_s,
            work_slowness=0.02,
            host_rank_bytes=3 * 2**20,
            real_time=False,
        )
    crowding = max(ranks / len(os.sched_getaffinity(0)), 1)
    return EngineCosts(
        distortion=0.02,
        machine_error=0.025,
        aim=0.4,
        message_s=(0.4e-3 + 0.1e-3 * crowding) * slow,
        jumbo_message_s=(0.4e-3 + 0.02e-3 * crowding) * slow,
        longest_stall_s=8e-3 * slow,
        frame_s=30e-6 * slow,
        packet_s=3 * packet_s,
        handover_s=7e-6 * slow,
        free_iteration_s=0.0,
        wall_start_s=4 * slow,
        wall_node_s=0.05 * slow,
        wall_frame_s=0.0,
        wall_packet_s=0.0,
        work_slowness=1.5 * crowding,
        host_rank_bytes=0,
        real_time=True,
    )
