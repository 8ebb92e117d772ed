"""The live engine: this machine's kernel and clock, inside network, mount and PID namespaces of the run's own.

Names cannot clash with another run's, the machine's settings stay as they were, and when the first process
in the namespaces ends, for whatever reason, the kernel removes every process and device in them.
"""

import fcntl
import json
import os
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from stepwire.emulator.engines.engine import (
    Launch,
    Prerequisite,
    child_process_group,
    describe_exit,
    end_group,
    environment,
    last_lines,
)
from stepwire.emulator.engines.prerequisites import common_prerequisites, programs
from stepwire.errors import RunError

# For each: the value that forbids an ordinary user's namespaces, and one that permits them.
_USER_NAMESPACE_SWITCHES = {
    "kernel.apparmor_restrict_unprivileged_userns": ("1", "0"),  # Ubuntu's default since 24.04
    "kernel.unprivileged_userns_clone": ("0", "1"),
    "user.max_user_namespaces": ("0", "15000"),
}


def isolated(argv: Sequence[str]) -> list[str]:
    as_root = [] if os.geteuid() == 0 else ["--user", "--map-root-user"]
    return ["unshare", *as_root, "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc", *argv]


def _try(*argv: str) -> str | None:
    """Run a command in new namespaces. Returns its first line of error output if it failed."""
    done = subprocess.run(isolated(argv), env=environment(), capture_output=True, text=True, timeout=60)
    return (done.stderr.strip().splitlines() or ["failed"])[0] if done.returncode else None


def namespaces_fix(user_id: int, sysctls: Path = Path("/proc/sys")) -> str:
    """The advice that would let this user make namespaces."""
    for name, (forbids, permits) in _USER_NAMESPACE_SWITCHES.items():
        switch = sysctls / name.replace(".", "/")
        if user_id != 0 and os.access(switch, os.R_OK) and switch.read_text().strip() == forbids:
            return (
                f"{name} is {forbids}; run: sudo sysctl {name}={permits} (a file in /etc/sysctl.d/ keeps it); "
                "or run as root, or use --engine virtual"
            )
    return "run as root (in a container: a privileged one), or use --engine virtual"


@dataclass(frozen=True)
class _Sandbox:
    process: "subprocess.Popen[bytes]"
    log: Path

    def finished(self) -> bool:
        status = self.process.poll()
        if status:
            raise RunError(f"the emulation {describe_exit(status)}; its log is {self.log}\n{last_lines(self.log)}")
        return status is not None


class Live:
    name = "live"

    def __init__(self) -> None:
        self._waiting: dict[tuple[str, ...], tuple[subprocess.Popen[bytes], TextIO]] = {}

    def examine(self, thorough: bool = False) -> list[Prerequisite]:
        findings = common_prerequisites() + programs(dict.fromkeys(("unshare", "setpriv"), "util-linux"))
        if not all(finding.ok for finding in findings):
            return findings
        # Adding a link is the test: some systems let a user namespace be made, but strip its capabilities.
        refused = _try("mnexec", "-n", "ip", "link", "add", "type", "veth")
        findings.append(Prerequisite("namespaces", not refused, refused or "permitted", namespaces_fix(os.geteuid())))
        if refused:
            return findings
        if self.has_netem():
            return [*findings, Prerequisite("links", True, "netem")]
        no_tap = _try("ip", "tuntap", "add", "mode", "tap")
        detail = f"no netem, and no TAP device ({no_tap})" if no_tap else "the delay line (this kernel lacks netem)"
        fix = "run: sudo modprobe sch_netem; or make /dev/net/tun writable; or use --engine virtual"
        return [*findings, Prerequisite("links", not no_tap, detail, fix)]

    def has_netem(self) -> bool:
        return _try("tc", "qdisc", "add", "dev", "lo", "root", "netem") is None

    def has_congestion_control(self, name: str) -> bool:
        return _try("ip", "route", "add", "unreachable", "10.0.0.1", "congctl", name) is None

    @contextmanager
    def standby(self, command: Sequence[str]) -> Iterator[None]:
        """Start a command before its last argument is known, so that it can load while its caller plans.

        It is given a descriptor in place of that argument, and reads the argument and its log from there.
        """
        low, ours = os.pipe()
        theirs = fcntl.fcntl(low, fcntl.F_DUPFD_CLOEXEC, 10)  # the group watcher uses descriptor 3
        os.close(low)
        argv = isolated([*command, f"--wait={theirs}"])
        with (
            os.fdopen(ours, "w") as pipe,
            child_process_group(argv, Path(os.devnull), environment(), pass_fds=[theirs]) as process,
        ):
            os.close(theirs)
            self._waiting[tuple(command)] = process, pipe
            try:
                yield
            finally:
                self._waiting.clear()

    @contextmanager
    def start(self, launch: Launch) -> Iterator[_Sandbox]:
        process, pipe = self._waiting.pop(tuple(launch.argv[:-1]), (None, None))
        if process is None or pipe is None or process.poll() is not None:
            with child_process_group(isolated(launch.argv), launch.log, environment()) as process:
                yield _Sandbox(process, launch.log)
            return
        try:
            launch.log.touch()
            with suppress(BrokenPipeError), pipe:  # `finished` tells of a command that has died
                json.dump([launch.argv[-1], str(launch.log)], pipe)
            yield _Sandbox(process, launch.log)
        finally:
            end_group(process)
