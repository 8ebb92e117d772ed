"""Running the command, reading what it wrote, and watching the processes that it starts."""

import csv
import json
import re
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.support.harness import STEPWIRE, saved
from tests.support.processes import descendants, processes, wait_until

ROOT = Path(__file__).parents[2]
STORED_RUNS = ROOT / "tests" / "fixtures" / "runs"


def stepwire_cli(*arguments, **options):
    return subprocess.run([STEPWIRE, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options)


def visible_text(page):
    """Without its plots, styles and scripts."""
    return " ".join(re.sub(r"<(svg|style|script).*?</\1>|<[^>]+>", " ", page.read_text(), flags=re.S).split())


def table(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def summary_of(folder):
    return json.loads((folder / "summary.json").read_text())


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
