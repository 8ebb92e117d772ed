"""The virtual engine: User-mode Linux, whose clock moves only when every process in it waits.

CPU load cannot distort a result, idle time is skipped, and no root is needed. A busy loop would stop that clock,
so the guest is watched from outside, on wall time.
"""

import json
import os
import platform
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path

import psutil

from stepwire.emulator.engines import kernel
from stepwire.emulator.engines.cores import reserve_core
from stepwire.emulator.engines.engine import (
    Launch,
    Prerequisite,
    child_process_group,
    describe_exit,
    environment,
    group_states,
    last_lines,
)
from stepwire.emulator.engines.prerequisites import common_prerequisites, programs
from stepwire.errors import PrerequisiteError, RunError
from stepwire.temporary import temporary_folder
from stepwire.units import format_size

CONSOLE_LOG = "console.log"
# A guest that is just short of memory reads PyTorch's pages again and again. Untouched pages cost the host nothing.
_SPARE_BYTES = 256 * 2**20
FROZEN_S = 10.0  # a guest never idles, so one that uses no CPU for this long has stopped
SILENT_S = 120.0  # the least time that a busy guest may go without writing anything


def processor() -> Prerequisite:
    system = f"{platform.system()} on {platform.machine()}"
    if system != "Linux on x86_64":
        return Prerequisite(
            "processor", False, f"User-mode Linux needs x86-64, and this is {system}", "use --engine live"
        )
    amx = " amx_tile" in Path("/proc/cpuinfo").read_text()
    return Prerequisite("processor", True, "x86-64 with AMX" if amx else "x86-64")


def _memory_folder(memory_bytes: int) -> str:
    """A folder for the guest's memory, which is an unlinked file that must be executable."""
    for folder in ("/dev/shm", tempfile.gettempdir(), "/var/tmp"):
        with suppress(OSError):
            usable = os.access(folder, os.W_OK) and not os.statvfs(folder).f_flag & os.ST_NOEXEC
            if usable and shutil.disk_usage(folder).free > memory_bytes:
                return folder
    raise PrerequisiteError(
        f"the guest needs {format_size(memory_bytes)} in a folder that allows executables; set TMPDIR to one"
    )


def boot_command(image: Path, control: Path, memory_bytes: int, core: int, real_time: bool = False) -> list[str]:
    clock = [] if real_time else ["time-travel=inf-cpu"]
    return [
        *("prlimit", "--core=0", "taskset", "--cpu-list", str(core), str(image)),  # unpinned, it is 8 times slower
        *(f"mem={-(-memory_bytes // 2**20)}M", *clock, "rootfstype=hostfs", "ro", "quiet"),
        *("con=null", "con0=null,fd:1", "uml_dir=.", "umid=uml"),
        f'PYTHONPATH="{os.environ.get("PYTHONPATH", "")}"',
        f'HOME="{os.environ.get("HOME", "/")}"',
        f'init="{sys.executable}"',
        # In hexadecimal, since the kernel would split the path at spaces and quotation marks.
        *("--", "-P", "-m", "stepwire.emulator.engines.guest", os.fsencode(control).hex()),
    ]


class _Guest:
    def __init__(self, process: "subprocess.Popen[bytes]", launch: Launch, control: Path, console: Path) -> None:
        self._process = process
        self._launch = launch
        self._control = control
        self._console = console
        self._cpu_s = -1.0
        self._written = -1
        self._frozen_s = 0.0
        self._silent_s = 0.0
        self._checked_s = time.monotonic()

    def finished(self) -> bool:
        status = self._process.poll()
        if status is None:
            self._watch()
            return False
        report = self._control / "status"
        if not report.exists():
            raise RunError(self._describe_crash(status))
        if inner := int(report.read_text()):
            log = self._launch.log
            raise RunError(f"the emulation {describe_exit(inner)}; its log is {log}\n{last_lines(log)}")
        return True

    def _watch(self) -> None:
        # Counted in short steps, so that suspending this process or the machine does not look like a hang.
        step_s = min(time.monotonic() - self._checked_s, 1.0)
        self._checked_s = time.monotonic()
        times = psutil.Process(self._process.pid).cpu_times()
        written = sum(entry.stat().st_size for entry in (*self._launch.folder.glob("*.jsonl"), self._launch.log))
        cpu_s = times.user + times.system
        # While one of its processes computes, the guest's kernel itself uses no CPU.
        frozen = cpu_s == self._cpu_s and not group_states(self._process.pid) & {"R", "D"}
        self._frozen_s = self._frozen_s + step_s if frozen else 0.0
        self._silent_s = self._silent_s + step_s if written == self._written else 0.0
        self._cpu_s = cpu_s
        self._written = written
        for symptom, lasted_s, limit_s in (
            ("used no CPU", self._frozen_s, FROZEN_S),
            ("been busy but recorded nothing", self._silent_s, max(SILENT_S, self._launch.wall_time_s)),
        ):
            if lasted_s > limit_s:
                raise RunError(f"the guest hung: it has {symptom} for {limit_s:.0f} s; its console is {self._console}")

    def _describe_crash(self, status: int) -> str:
        lines = self._console.read_text(errors="replace").splitlines()
        panic = next((line.partition("not syncing: ")[2] for line in lines if "Kernel panic" in line), None)
        if panic is None and status == -signal.SIGKILL:
            cause = f"{describe_exit(status)}. If the host ran out of memory, free some or raise scale.bytes; "
        elif panic is None:
            cause = f"{describe_exit(status)}:\n{last_lines(self._console, 4)}\n"
        elif "memory" in panic:
            memory = format_size(self._launch.memory_bytes)
            cause = f"ran out of its {memory} of memory; raise scale.bytes, or use fewer GPUs; "
        else:
            cause = f"kernel panicked ({panic.strip()}); "
        return f"the guest {cause}its console is {self._console}"


@contextmanager
def boot(image: Path, launch: Launch, real_time: bool = False) -> Iterator[_Guest]:
    """Boot a guest that runs one command.

    With `real_time` its clock is real, which lets tests run the live engine on netem.
    """
    console = launch.log.with_name(CONSOLE_LOG)
    order = {"argv": list(launch.argv), "folder": str(launch.folder), "log": str(launch.log), "env": environment()}
    order["writable"] = [str(folder) for folder in {launch.folder, launch.also_writable} if folder]
    with temporary_folder(launch.folder) as control:  # private, since the order holds the caller's environment
        (control / "order.json").write_text(json.dumps(order))
        launch.log.touch()
        env = environment() | {"TMPDIR": _memory_folder(launch.memory_bytes)}
        with (
            reserve_core() as core,
            child_process_group(
                boot_command(image, control, launch.memory_bytes, core, real_time), console, env, control
            ) as process,
        ):
            yield _Guest(process, launch, control, console)


def boot_test(image: Path) -> str | None:
    """Boot this kernel and run a program. Returns what went wrong, if anything did."""
    with temporary_folder() as folder:
        try:
            with boot(image, Launch(["true"], folder, folder / "log", 2**27, wall_time_s=1)) as guest:
                while not guest.finished():
                    time.sleep(0.02)
        except RunError as error:
            return f"{str(error).partition('its console is')[0]}{last_lines(folder / CONSOLE_LOG, 4)}"
    return None


class Virtual:
    name = "virtual"

    def examine(self, thorough: bool = False) -> list[Prerequisite]:
        chip = processor()
        if not chip.ok:
            return [chip]
        image = kernel.cached()
        findings = [chip, *common_prerequisites(), *programs(dict.fromkeys(("taskset", "prlimit"), "util-linux"))]
        findings.append(Prerequisite("kernel", bool(image), str(image or "not built"), "run: stepwire kernel build"))
        if image and thorough and all(finding.ok for finding in findings):
            problem = boot_test(image)
            fix = "it needs ptrace, which some containers forbid; or use --engine live"
            findings.append(Prerequisite("boot", not problem, problem or "it boots and runs a program", fix))
        return findings

    def has_congestion_control(self, name: str) -> bool:
        return True  # its kernel has all that a scenario can name

    def standby(self, command: Sequence[str]) -> AbstractContextManager[None]:
        return nullcontext()  # a guest's memory must be known before it boots

    @contextmanager
    def start(self, launch: Launch) -> Iterator[_Guest]:
        image = kernel.cached()
        assert image, "examine() comes first"
        with boot(image, replace(launch, memory_bytes=launch.memory_bytes + _SPARE_BYTES)) as guest:
            yield guest
