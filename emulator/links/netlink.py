"""Netlink requests to the kernel. Starting tc in every node would take far longer.

pyroute2 is not used. It took 1.4 ms to read a 16-port switch's qdiscs against 0.07 ms here, and queues are sampled in
every node while an iteration is being timed. It also takes 0.15 s to import.
"""

import os
import socket
import struct
from typing import NamedTuple

from stepwire.errors import RunError

_GET_QDISC = 38
_DUMP_REQUEST = 0x301
_STATS = 3
_ROOT = 0xFFFFFFFF
# Kinds of reply. Both carry an error code.
_ERROR = 2
_DONE = 3
_SET_LINK = 19
_ACKED_REQUEST = 0x5
_GRO_MAX_SIZE = 58


class Qdisc(NamedTuple):
    sent_bytes: int = 0
    drops: int = 0
    held_bytes: int = 0


def open_netlink() -> socket.socket:
    """Open a netlink socket. It stays attached to the network namespace that it was opened in."""
    return socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE)


def set_gro_max_size(netlink: socket.socket, index: int, size_bytes: int) -> None:
    """Limit GRO on a device. Linux before 5.17 ignores this request, whereas its `ip` would refuse it."""
    header = struct.pack("IHHII", 40, _SET_LINK, _ACKED_REQUEST, 1, 0)
    netlink.send(header + struct.pack("4xi8xHHI", index, 8, _GRO_MAX_SIZE, size_bytes))
    if code := -struct.unpack_from("i", netlink.recv(4096), len(header))[0]:
        raise OSError(code, f"setting gro_max_size: {os.strerror(code)}")


def root_qdiscs(netlink: socket.socket) -> dict[int, Qdisc]:
    """The statistics of each device's root qdisc, by interface index."""
    netlink.send(struct.pack("IHHII20x", 36, _GET_QDISC, _DUMP_REQUEST, 1, 0))
    found: dict[int, Qdisc] = {}
    while True:
        data = netlink.recv(65536)
        start = 0
        while start < len(data):
            length, kind = struct.unpack_from("IH", data, start)
            if kind in (_ERROR, _DONE):
                if code := -struct.unpack_from("i", data, start + 16)[0]:
                    raise RunError(f"the kernel did not give the links' drops and queues: {os.strerror(code)}")
                return found
            index, _handle, parent = struct.unpack_from("iII", data, start + 20)
            at = start + 36  # past nlmsghdr and tcmsg
            while at < start + length:
                size, attribute = struct.unpack_from("HH", data, at)
                if attribute == _STATS and parent == _ROOT:
                    found[index] = Qdisc(*struct.unpack_from("Q4xI16xI", data, at + 4))  # of struct tc_stats
                at += (size + 3) & ~3
            start += (length + 3) & ~3
