"""Links for kernels without netem: a TAP device for each port, joined by one process (`delay_loop`)."""

import fcntl
import os
import struct
import subprocess
import sys
from collections.abc import Mapping, Sequence
from multiprocessing.connection import Pipe
from pathlib import Path
from typing import Any

from stepwire.emulator.graph.addressing import node_at
from stepwire.emulator.graph.fabric import LinkProperties
from stepwire.emulator.host.system import inside_network
from stepwire.emulator.links.backend import Delivery, Load, Losses, MessageEnd, Port
from stepwire.errors import RunError

TUN_DEVICE = "/dev/net/tun"
_TUNSETIFF, _IFF_TAP_NO_PI = 0x400454CA, 0x1002
_ANSWER_S = 15


def _open_tap(port: Port) -> int:
    with inside_network(port.pid):
        fd = os.open(TUN_DEVICE, os.O_RDWR | os.O_NONBLOCK)
        fcntl.ioctl(fd, _TUNSETIFF, struct.pack("16sH22x", port.name.encode(), _IFF_TAP_NO_PI))
    return fd


class DelayLine:
    name = "delay-line"
    queue_frames = 32_767  # the most allowed: a sender hands over a whole message faster than the loop reads it

    def __init__(self, ports: Sequence[Port], seed: int, message_end: MessageEnd) -> None:
        taps = [_open_tap(port) for port in ports]
        self._control, theirs = Pipe()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "stepwire.emulator.links.delay_loop", str(theirs.fileno())],
            pass_fds=[*taps, theirs.fileno()],
            stdin=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C at Mininet's prompt is not meant for it
        )
        theirs.close()
        for fd in taps:
            os.close(fd)
        self._ask([(fd, port.address) for fd, port in zip(taps, ports, strict=True)], seed, message_end)

    @staticmethod
    def available(with_queues: bool) -> bool:
        return Path(TUN_DEVICE).exists()

    def shape(self, properties_by_hop: Mapping[int, LinkProperties]) -> None:
        self._ask("shape", dict(properties_by_hop))

    def losses(self) -> list[Losses]:
        return [Losses(frames, 0) for frames in self._ask("drops")]

    def loads(self) -> list[Load]:
        return [Load(*each) for each in self._ask("loads")]

    def take_deliveries(self) -> list[Delivery]:
        return [Delivery(node_at(ends[:4]), node_at(ends[4:]), *times) for ends, *times in self._ask("deliveries")]

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._control.close()

    def _ask(self, *request: object) -> Any:
        try:
            self._control.send(request)
            if not self._control.poll(_ANSWER_S):
                raise RunError(f"the delay line has not answered for {_ANSWER_S} s")
            return self._control.recv()
        except (EOFError, OSError) as error:
            raise RunError(f"the delay line ended with status {self._process.wait()}") from error
