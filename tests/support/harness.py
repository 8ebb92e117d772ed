"""Runs the installed command as a user would, and times and weighs it from outside."""

import csv
import json
import random
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

SAMPLES = Path(__file__).parents[3] / "shared" / "samples"
STEPWIRE = str(Path(sys.executable).with_name("stepwire"))


@dataclass(frozen=True)
class Outcome:
    summary: dict
    links: list[dict]
    losses: list[dict]
    wall_s: float
    peak_bytes: int  # by how much the machine's available memory fell

    @property
    def time_s(self):
        return self.summary["iteration_time_s"]["median"]

    @property
    def valid(self):
        return self.summary["verdict"] == "valid"

    @property
    def flow_s(self):
        return self.summary["predicted"]["flow"]["iteration_time_s"]

    @property
    def error(self):
        """Measured ÷ the flow model's − 1."""
        return self.time_s / self.flow_s - 1

    @property
    def verdict(self):
        attempt = self.summary["attempt"]
        return self.summary["verdict"] + (f" (attempt {attempt})" if attempt > 1 else "")


def _available_bytes():
    lines = Path("/proc/meminfo").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith("MemAvailable"))


def saved(folder, scenario):
    path = folder / "lab.yaml"
    path.write_text(json.dumps(scenario))
    return path


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)


def stepwire(*arguments, allowed=(0,)):
    done = subprocess.run([STEPWIRE, *map(str, arguments)], capture_output=True, text=True)
    return done if done.returncode in allowed else sys.exit(done.stdout + done.stderr[-2000:])


def run(scenario, engine, *arguments, may_fail=False, wrapper=()):
    with scratch() as folder:
        scenario = saved(folder, scenario) if isinstance(scenario, dict) else scenario
        argv = [*wrapper, STEPWIRE, "run", scenario, "--engine", engine, "--out", str(folder / "run"), *arguments]
        least = before = _available_bytes()
        start_s = time.monotonic()
        with (folder / "log").open("w") as log, subprocess.Popen(argv, stdout=log, stderr=log) as process:
            while process.poll() is None:
                least = min(least, _available_bytes())
                time.sleep(0.1)
        wall_s = time.monotonic() - start_s
        if process.returncode not in (0, 4, int(may_fail)):
            sys.exit((folder / "log").read_text())
        tables = (list(csv.DictReader((folder / f"run/{n}.csv").read_text().splitlines())) for n in ("links", "losses"))
        summary = json.loads((folder / "run/summary.json").read_text())
        for reason in summary["reasons"]:
            print(reason, file=sys.stderr)
        return Outcome(summary, *tables, wall_s, before - least)


def timed(command, scenario, *arguments):
    """The command's JSON, its wall time, and the most memory that its processes held together."""
    with scratch() as folder, (folder / "out.json").open("w") as output:
        out = ("--out", folder / "out") if command == "search" else ()
        argv = [STEPWIRE, command, saved(folder, scenario), "--json", *map(str, arguments), *out]
        start_s = time.monotonic()
        peak_bytes = 0
        with psutil.Popen(argv, stdout=output, stderr=subprocess.DEVNULL) as process:
            while process.poll() is None:
                with suppress(psutil.Error):
                    family = process, *process.children(recursive=True)
                    peak_bytes = max(peak_bytes, sum(each.memory_info().rss for each in family))
                time.sleep(0.05)
        wall_s = time.monotonic() - start_s
        return json.loads((folder / "out.json").read_text() or "null"), wall_s, peak_bytes


def free_ports(count):
    """The first of so many in a row on loopback, below those that the kernel hands out."""
    while True:
        first = random.randrange(20_000, 30_000)
        with suppress(OSError), ExitStack() as stack:
            for port in range(first, first + count):
                stack.enter_context(socket.socket()).bind(("127.0.0.1", port))
            return first


def study(name, engine):
    with scratch() as folder:
        return json.loads(stepwire("study", name, "--engine", engine, "--out", folder, "--json").stdout)


def ms(time_s):
    return f"{time_s * 1e3:,.4g} ms" if time_s < 10 else f"{time_s:.4g} s"


def seconds_for(*arguments):
    """The median of five."""
    times_s = []
    for _ in range(5):
        start_s = time.monotonic()
        subprocess.run([STEPWIRE, *arguments], check=True, capture_output=True)
        times_s.append(time.monotonic() - start_s)
    return sorted(times_s)[2]


@contextmanager
def hogs(count, at_most_s=600):
    """Busy loops that compete for the cores, and end by themselves if they are forgotten."""
    loop = f"import time\nend = time.time() + {at_most_s}\nwhile time.time() < end: pass"
    processes = [subprocess.Popen([sys.executable, "-c", loop]) for _ in range(count)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()
