"""Looks into the ranks' TCP connections from outside, to see whether all that they sent has been acknowledged."""

import fcntl
import os
import socket
import termios
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from stepwire.emulator.routes import node_at, plane_of
from stepwire.emulator.system import libc
from stepwire.errors import RunError

_PIDFD_GETFD = 438


class Connections:
    def __init__(self, pids: Mapping[int, int], stack: ExitStack) -> None:
        self._sockets: dict[tuple[int, int], list[socket.socket]] = defaultdict(list)
        for rank, pid in pids.items():
            process = os.pidfd_open(pid)
            stack.callback(os.close, process)
            for entry in Path(f"/proc/{pid}/fd").iterdir():
                if str(entry.readlink()).startswith("socket:"):
                    if (fd := libc.syscall(_PIDFD_GETFD, process, int(entry.name), 0)) < 0:
                        raise RunError(f"rank {rank}'s sockets cannot be watched; circuits need ptrace to be allowed")
                    self._adopt(rank, stack.enter_context(socket.socket(fileno=fd)))

    def _adopt(self, rank: int, found: socket.socket) -> None:
        with suppress(OSError):  # a listener has no peer
            if found.family == socket.AF_INET and not plane_of(peer := socket.inet_aton(found.getpeername()[0])):
                self._sockets[rank, node_at(peer)].append(found)

    def acknowledged(self, pairs: Iterable[tuple[int, int]] | None = None) -> bool:
        """For these senders and receivers, or by default for all."""
        watched = (each for pair in (list(self._sockets) if pairs is None else pairs) for each in self._sockets[pair])
        return not any(any(fcntl.ioctl(each, termios.TIOCOUTQ, bytes(4))) for each in watched)
