"""veth pairs that keep frames in order on a machine with several processors.

A plain veth leaves each frame in the backlog of whichever processor sent it, so a later frame on another processor can
overtake it, and TCP takes that for a loss. A veth that has GRO, and whose peer has no TSO, receives through a ring of
its own instead, which one processor at a time empties. Unlike steering with RPS, that needs no root.
"""

import ctypes
import fcntl
import socket
import struct
from collections.abc import Sequence

from stepwire.emulator.host.system import execute
from stepwire.emulator.links.backend import Port
from stepwire.emulator.links.netlink import set_gro_max_size

_SIOCETHTOOL = 0x8946
_SET_TSO = 0x1F
_SET_GRO = 0x2C


def add_pairs(ports: Sequence[Port]) -> None:
    execute(
        ["ip", "-batch", "-"],
        (
            f"link add name {a.name} netns {a.pid} type veth peer name {b.name} netns {b.pid}"
            for a, b in zip(ports[::2], ports[1::2], strict=True)
        ),
    )


def keep_order(netlink: socket.socket, device: str, index: int) -> None:
    """Make one end of a veth pair keep frames in order.

    Call it for both ends, each with a socket of its own namespace.
    """
    set_gro_max_size(netlink, index, 0)  # so that GRO merges no frames
    for command, value in ((_SET_TSO, 0), (_SET_GRO, 1)):
        setting = (ctypes.c_uint32 * 2)(command, value)
        fcntl.ioctl(netlink, _SIOCETHTOOL, struct.pack("16sP16x", device.encode(), ctypes.addressof(setting)))
