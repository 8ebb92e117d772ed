"""The few calls that reach the operating system: programs, network namespaces and scheduling."""

import ctypes
import os
import select
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Literal, Self

from stepwire.errors import RunError

_CLONE_NEWNET = 0x40000000
_PR_SET_TIMERSLACK = 29
_BATCH_LINES = 1000
libc = ctypes.CDLL(None, use_errno=True)


def checked(result: int, what: str) -> None:
    """Turn a C call's failure into an `OSError`."""
    if result != 0:
        code = ctypes.get_errno()
        raise OSError(code, f"{what}: {os.strerror(code)}")


def tool_path() -> str:
    """PATH with the folders that hold ip, tc and ifconfig, which Debian leaves out for ordinary users."""
    return os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/local/sbin", "/usr/sbin", "/sbin"])


@cache
def program_path(name: str) -> str:
    """Found once, since trying each folder of PATH is slow in User-mode Linux."""
    return shutil.which(name, path=tool_path()) or name


def execute(argv: Sequence[str], lines: Iterable[str] = (), timeout_s: float = 120) -> str:
    """Run a program with these lines as its input, and return its output."""
    given = "".join(f"{line}\n" for line in lines)
    try:
        done = subprocess.run(
            [program_path(argv[0]), *argv[1:]], input=given, capture_output=True, text=True, timeout=timeout_s
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise RunError(f"{' '.join(argv)} could not be run: {error}") from error
    if done.returncode:
        raise RunError(f"{' '.join(argv)} failed: {done.stderr.strip()}\nits input began:\n{given[:600]}")
    return done.stdout


class Batch:
    """An `ip` or `tc` process that stays running, so that a command costs microseconds instead of a process start."""

    def __init__(self, program: Literal["ip", "tc"]) -> None:
        self._program = program
        self._echo = "link show lo" if program == "ip" else "qdisc show dev lo"  # prints a line when reached
        self._start()

    def _start(self) -> None:
        pipe = subprocess.PIPE
        options = ["-oneline"] if self._program == "ip" else []
        argv = [program_path(self._program), *options, "-batch", "-"]
        self._process = subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=pipe, text=True, start_new_session=True)
        self._lines = 0

    @property
    def is_worn(self) -> bool:
        """Both programs keep the kernel's answers, some 32 KB for a command, for as long as they run."""
        return self._lines > _BATCH_LINES

    def restart(self) -> None:
        """In the calling thread's network namespace."""
        self.__exit__()
        self._start()

    def run(self, lines: Sequence[str]) -> None:
        """Send these commands, and return once they have taken effect."""
        process = self._process
        self._lines += len(lines) + 1
        assert process.stdin and process.stdout and process.stderr
        with suppress(BrokenPipeError):
            print(*lines, self._echo, sep="\n", file=process.stdin, flush=True)
        answered = select.poll()
        answered.register(process.stdout)
        if not answered.poll(60_000):
            raise RunError(f"{self._program} did not answer within a minute; its input began:\n{lines[0]}")
        if not process.stdout.readline():
            raise RunError(f"{self._program} failed: {process.stderr.read().strip()}\nits input began:\n{lines[0]}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.communicate()


def join_network(pid: int) -> None:
    """Move this thread into a process's network namespace."""
    fd = os.open(f"/proc/{pid}/ns/net", os.O_RDONLY)
    try:
        checked(libc.setns(fd, _CLONE_NEWNET), "setns")
    finally:
        os.close(fd)


@contextmanager
def inside_network(pid: int) -> Iterator[None]:
    """Sockets, devices, programs and /proc/sys/net opened in this block belong to that process's network."""
    home = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
    try:
        join_network(pid)
        yield
    finally:
        checked(libc.setns(home, _CLONE_NEWNET), "setns")
        os.close(home)


def set_network_sysctls(values: Mapping[str, str]) -> None:
    """Write these keys under /proc/sys/net, in the calling thread's network namespace."""
    for key, value in values.items():
        Path("/proc/sys/net", key).write_text(value)


def snmp_counters(pid: int, protocol: str) -> dict[str, int]:
    """One protocol's counters, such as "Tcp", in a process's network namespace."""
    lines = Path(f"/proc/{pid}/net/snmp").read_text().splitlines()
    names, values = (line.split()[1:] for line in lines if line.startswith(f"{protocol}:"))
    return dict(zip(names, map(int, values), strict=True))


def raise_priority(niceness: int) -> None:
    """Give this process and its children exact timers, and a higher priority where that is permitted."""
    libc.prctl(_PR_SET_TIMERSLACK, 1)
    with suppress(PermissionError):
        os.setpriority(os.PRIO_PROCESS, 0, niceness)
