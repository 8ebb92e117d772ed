"""Writes the frames that arrive over some links to a pcap. The kernel stamps them, so reading late costs nothing."""

import select
import socket
import struct
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from scapy.utils import RawPcapWriter

from stepwire.emulator.network.network import Network
from stepwire.errors import RunError

HEADERS_BYTES = 66 + 2 * 48  # enough for gloo's preamble too, where every write starts a segment
_EVERY_PROTOCOL = 3
_ETHERNET = 1
_SO_RCVBUFFORCE = 33
_SO_TIMESTAMPNS = 35
_SOL_PACKET = 263
_STATISTICS = 6
_IGNORE_OUTGOING = 23
_ROOM_BYTES = 2**28


class PacketCapture:
    """Captures both directions of some links. Timestamps are on the monotonic clock, as TCP's own are."""

    def __init__(self, net: Network, links: Sequence[int], path: Path, snap_bytes: int, stack: ExitStack) -> None:
        self._snap_bytes = snap_bytes
        self._sockets = []
        for port in (net.ports[2 * link + back] for link in links for back in (0, 1)):
            with net.inside(port.node):
                tap = stack.enter_context(socket.socket(socket.AF_PACKET, socket.SOCK_RAW))
            tap.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _ROOM_BYTES)
            with suppress(PermissionError):
                tap.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, _ROOM_BYTES)
            tap.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
            tap.setsockopt(_SOL_PACKET, _IGNORE_OUTGOING, 1)
            tap.bind((port.name, _EVERY_PROTOCOL))
            self._sockets.append(tap)
        self._writer: Any = RawPcapWriter(str(path), linktype=_ETHERNET, nano=True, snaplen=snap_bytes)
        self._writer.write_header(None)
        self._offset_ns = time.time_ns() - time.monotonic_ns()
        self._stop, self._stopped = (stack.enter_context(end) for end in socket.socketpair())
        self._error: OSError | None = None
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def close(self) -> int:
        """Stop capturing. Returns how many frames the kernel dropped because its buffer was full."""
        self._stop.send(b".")
        self._thread.join()
        if self._error:
            raise RunError(f"the capture could not be written: {self._error}")
        return sum(struct.unpack("II", tap.getsockopt(_SOL_PACKET, _STATISTICS, 8))[1] for tap in self._sockets)

    def _serve(self) -> None:
        poller = select.poll()
        for each in (*self._sockets, self._stopped):
            poller.register(each, select.POLLIN)
        try:
            with self._writer:
                while self._stopped.fileno() not in dict(poller.poll()):
                    self._drain()
                    time.sleep(0.02)  # so that it wakes for many frames at once
                self._drain()
        except OSError as error:
            self._error = error

    def _drain(self) -> None:
        frames = []
        room = bytearray(self._snap_bytes)
        for tap in self._sockets:
            with suppress(BlockingIOError):
                while True:
                    length, (stamp, *_), _, _ = tap.recvmsg_into([room], 64, socket.MSG_DONTWAIT | socket.MSG_TRUNC)
                    seconds, nanoseconds = struct.unpack("qq", stamp[2])
                    frames.append((seconds * 10**9 + nanoseconds - self._offset_ns, bytes(room[:length]), length))
        for at_ns, data, length in sorted(frames, key=lambda frame: frame[0]):
            self._writer.write_packet(data, sec=at_ns // 10**9, usec=at_ns % 10**9, wirelen=length)
