"""The base of back ends that give each port a TAP device, and carry the frames in a process of their own."""

import fcntl
import os
import struct
import subprocess
import sys
from collections.abc import Sequence
from multiprocessing.connection import Pipe
from typing import Any

from stepwire.emulator.host.system import inside_network
from stepwire.emulator.links.backend import Port
from stepwire.errors import RunError

TUN_DEVICE = "/dev/net/tun"
_TUNSETIFF = 0x400454CA
_IFF_TAP_NO_PI = 0x1002


def _open_tap(port: Port) -> int:
    with inside_network(port.pid):
        fd = os.open(TUN_DEVICE, os.O_RDWR | os.O_NONBLOCK)
        fcntl.ioctl(fd, _TUNSETIFF, struct.pack("16sH22x", port.name.encode(), _IFF_TAP_NO_PI))
    return fd


class TapProcess:
    title: str
    answer_s: float
    queue_frames = 32_767  # the most allowed: a sender hands over a whole message faster than the process reads it

    def _start(self, module: str, ports: Sequence[Port], *settings: object) -> None:
        """The process is first sent each port's descriptor and address, and these settings."""
        taps = [_open_tap(port) for port in ports]
        self._control, theirs = Pipe()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", module, str(theirs.fileno())],
            pass_fds=[*taps, theirs.fileno()],
            stdin=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C at Mininet's prompt is not meant for it
        )
        theirs.close()
        for fd in taps:
            os.close(fd)
        self.ask([(fd, port.address) for fd, port in zip(taps, ports, strict=True)], *settings)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._control.close()

    def ask(self, *request: object) -> Any:
        try:
            self._control.send(request)
            if not self._control.poll(self.answer_s):
                raise RunError(f"{self.title} has not answered for {self.answer_s:g} s")
            answer = self._control.recv()
        except (EOFError, OSError) as error:
            raise RunError(f"{self.title} ended with status {self._process.wait()}") from error
        if isinstance(answer, RunError):
            raise answer
        return answer
