"""Reaches the ranks' TCP sockets from outside: to see whether all was acknowledged, or to limit their rates."""

import ctypes
import errno
import fcntl
import os
import socket
import struct
import termios
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from contextlib import ExitStack, suppress
from math import ceil
from pathlib import Path

from stepwire.emulator.graph.addressing import node_at, plane_of
from stepwire.emulator.host.system import libc
from stepwire.errors import RunError

_PIDFD_GETFD = 438
_SO_MAX_PACING_RATE = 47
_CWND = struct.Struct("80xI")  # within struct tcp_info


class RankSockets:
    def __init__(self, pids: Mapping[int, int], stack: ExitStack) -> None:
        self._sockets: dict[tuple[int, int], list[socket.socket]] = defaultdict(list)
        self._on_any_plane: list[tuple[tuple[int, int], socket.socket]] = []
        self._pids = pids
        self._stack = stack
        self._known: set[str] = set()

    def refresh(self) -> None:
        """Include the connections that the ranks have made since the last call."""
        for rank, pid in self._pids.items():
            for entry in Path(f"/proc/{pid}/fd").iterdir():
                with suppress(FileNotFoundError):  # a script has just closed it
                    name = str(entry.readlink())
                    if name.startswith("socket:") and name not in self._known:
                        self._known.add(name)
                        self._adopt(rank, pid, int(entry.name))

    def _adopt(self, rank: int, pid: int, number: int) -> None:
        process = os.pidfd_open(pid)
        fd = libc.syscall(_PIDFD_GETFD, process, number, 0)
        refused = fd < 0 and ctypes.get_errno() != errno.EBADF
        os.close(process)
        if refused:
            raise RunError(f"rank {rank}'s sockets cannot be watched; circuits and sockets need ptrace to be allowed")
        with suppress(OSError, ValueError):  # a listener has no peer
            found = self._stack.enter_context(socket.socket(fileno=fd))
            if found.family == socket.AF_INET:
                peer = socket.inet_aton(found.getpeername()[0])
                self._on_any_plane.append(((rank, node_at(peer)), found))
                if not plane_of(peer):
                    self._sockets[rank, node_at(peer)].append(found)

    def limit_rates(self, rates_bps: Mapping[tuple[int, int], float]) -> None:
        """Have TCP pace each connection from these senders to these receivers."""
        for pair, each in self._on_any_plane:
            if pair in rates_bps:
                each.setsockopt(socket.SOL_SOCKET, _SO_MAX_PACING_RATE, struct.pack("Q", ceil(rates_bps[pair] / 8)))

    def widest_window(self, pairs: Container[tuple[int, int]]) -> int:
        """The largest congestion window among these connections, in frames."""
        own = (each for pair, each in self._on_any_plane if pair in pairs)
        infos = (each.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _CWND.size) for each in own)
        return max((_CWND.unpack(info)[0] for info in infos), default=0)

    def acknowledged(self, pairs: Iterable[tuple[int, int]] | None = None) -> bool:
        """Whether no data is unacknowledged between these senders and receivers, or by default between any."""
        exact_queue = (
            each for pair in (list(self._sockets) if pairs is None else pairs) for each in self._sockets[pair]
        )
        return not any(any(fcntl.ioctl(each, termios.TIOCOUTQ, bytes(4))) for each in exact_queue)
