"""Running the command, reading what it wrote, and watching the processes that it starts."""

import csv
import json
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from benchmarks.harness import STEPWIRE

ROOT = Path(__file__).parents[1]
STORED_RUNS = ROOT / "tests" / "fixtures" / "runs"


def stepwire_cli(*arguments, **options):
    return subprocess.run([STEPWIRE, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options)


def saved(folder, scenario):
    path = folder / "lab.yaml"
    path.write_text(json.dumps(scenario))
    return path


def table(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def summary_of(folder):
    return json.loads((folder / "summary.json").read_text())


def wait_until(condition, what, timeout_s=120):
    deadline_s = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline_s, f"gave up waiting until {what}"
        time.sleep(0.05)
    return result


def processes():
    """Each living process's name and parent."""
    found = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            head, _, tail = stat.read_text().rpartition(")")
            state, parent = tail.split()[:2]
            if state != "Z":
                found[int(stat.parent.name)] = head.partition("(")[2], int(parent)
    return found


def descendants(pid):
    """By id, with their names."""
    everyone, family = processes(), {pid: ""}
    while born := {p: name for p, (name, parent) in everyone.items() if parent in family and p not in family}:
        family |= born
    del family[pid]
    return family


class Running:
    """A run in the background, once it has recorded a whole measured iteration."""

    def __init__(self, process, folder):
        self.process, self.folder = process, folder
        records = folder / "records.jsonl"

        def measured():
            assert process.poll() is None, process.communicate()
            return records.exists() and '"Iteration", "iteration": 0' in records.read_text()

        wait_until(measured, "an iteration is recorded")
        self.family = descendants(process.pid)

    def pid_of(self, word):
        """The last of its processes with this word in its name or command line."""
        return max(
            p for p, name in self.family.items() if word == name or word in Path(f"/proc/{p}/cmdline").read_text()
        )

    def finish(self, timeout_s=60):
        """Its exit code and standard error. Nothing that it started may outlive it."""
        _, errors = self.process.communicate(timeout=timeout_s)
        wait_until(lambda: not self.family.keys() & processes().keys(), "its processes are gone", timeout_s=10)
        return self.process.returncode, errors


@contextmanager
def running(folder, scenario, *arguments):
    argv = [STEPWIRE, "run", saved(folder, scenario), "--out", folder / "run", *arguments]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield Running(process, folder / "run")
        finally:
            process.kill()
