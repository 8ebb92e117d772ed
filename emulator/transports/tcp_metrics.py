"""Makes a route's `cwnd lock` take effect.

Since Linux 6.6, a new connection takes that limit only from the kernel's record of an earlier one between the same two
addresses. So one is opened and closed first.
"""

import errno
import socket
import struct
from contextlib import ExitStack
from typing import NamedTuple

from stepwire.emulator.host.system import inside_network

_WAIT_S = 600  # emulated, so it must hold a few round trips at any time factor


class Host(NamedTuple):
    pid: int
    address: str


def _socket_in(host: Host, stack: ExitStack) -> socket.socket:
    with inside_network(host.pid):
        made = stack.enter_context(socket.socket())
    made.bind((host.address, 0))
    made.settimeout(_WAIT_S)
    return made


def leave_a_record(near: Host, far: Host) -> None:
    """Where a fabric has two planes, a pair has routes only on those that it uses, and needs no record on the other."""
    with ExitStack() as stack:
        listener = _socket_in(far, stack)
        caller = _socket_in(near, stack)
        listener.listen()
        try:
            caller.connect(listener.getsockname())
        except OSError as error:
            if error.errno == errno.ENETUNREACH:
                return
            raise
        with listener.accept()[0] as called:
            caller.shutdown(socket.SHUT_WR)
            called.recv(1)
            # Its record is written when its last ACK comes, which closing then waits for.
            called.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, _WAIT_S))
        caller.recv(1)
