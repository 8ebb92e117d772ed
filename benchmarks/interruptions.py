"""What a kill or a full disk leaves behind, for each command that works for long."""

import os
import random
import signal
import subprocess
import time
from collections import Counter
from contextlib import suppress
from math import ceil
from pathlib import Path

import psutil

from benchmarks.real_clusters import nccl_tests_output
from benchmarks.table import Table
from stepwire.monitoring.run_folder.reader import Run
from tests.support.closed_forms import MIB, collective
from tests.support.harness import STEPWIRE, saved, scratch, stepwire
from tests.support.processes import wait_until

_KILLS = 200
_RING = collective("all_reduce", 4, 256 * MIB, iterations=500).scenario
_VIRTUAL = "--engine", "virtual"
_RATES = "--vary", "fabric.nic.rate=100Gb/s..800Gb/s:10Gb/s"
# By name: the arguments, and the seconds in which to kill, which reach well into the command's work.
COMMANDS = {
    "run, live": (("run", "lab.yaml"), 6),
    "run, virtual": (("run", "lab.yaml", *_VIRTUAL), 8),
    "RoCE, live": (("run", "lab.yaml", "--set", "transport=roce"), 6),
    "RoCE, virtual": (("run", "lab.yaml", "--set", "transport=roce", *_VIRTUAL), 8),
    "Ultra Ethernet": (("run", "lab.yaml", "--set", "transport=uec", *_VIRTUAL), 8),
    "NCCL's windows": (("run", "nccl-at-distance"), 8),
    "fake tensors": (("run", "script-llama", "--fold", *_VIRTUAL), 12),
    "study": (("study", "schedules", "--predict"), 4),
    "run --fold": (("run", "lab.yaml", "--set", "fabric.servers=64", "--fold", *_VIRTUAL), 8),
    "a script": (("run", "script-pipeline"), 6),
    "sweep": (("sweep", "lab.yaml", "--vary", "seed=1,2", "--set", "iterations=200"), 6),
    "search": (("search", "llama-dp", *_RATES), 3),
    "search --confirm": (("search", "lab.yaml", "--vary", "seed=1,2", "--confirm", "2", *_VIRTUAL), 8),
    "calibrate": (("calibrate", "nccl-all-reduce", "--against", "all_reduce.txt"), 3),
}


def _contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def _inputs(folder):
    saved(folder, _RING)
    times_s = {1024 * 2**power: 40e-6 + 1024 * 2**power / 200e9 for power in range(23)}
    (folder / "all_reduce.txt").write_text(nccl_tests_output("all_reduce", 16, times_s))


def _working_in(folder):
    """The processes that a command started, even orphans: they inherit its environment, or work inside its folder."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if Path(process.cwd()).is_relative_to(folder) or process.environ().get("TMPDIR") == str(folder / "tmp"):
                found.append(process)
    return found


def _opens(folder):
    with suppress(Exception):
        return bool(Run(folder)) and not stepwire("report", folder, allowed=(0, 1, 2)).returncode
    return False


def _left_behind(folder):
    paths = (Path(parent, name) for parent, folders, names in os.walk(folder) for name in folders + names)
    files = [path for path in paths if path.name.startswith(".") or path.parent == folder / "tmp"]
    # PyTorch makes this cache, and means it to last, when a script makes an optimiser.
    files = [path for path in files if not path.name.startswith("torchinductor_")]
    return {
        "processes were left": _working_in(folder),
        f"temporary files were left, like {files and files[0].name}": files,
    }


def killed(folder, name, after_s, choose=None):
    """Kill a command, or the one of its processes that `choose` picks. Returns what is wrong afterwards."""
    (folder / "tmp").mkdir(parents=True)
    _inputs(folder)
    argv = [STEPWIRE, *COMMANDS[name][0], "--out", "out"]
    devices = set(psutil.net_if_addrs())
    with (
        (folder / "errors").open("w") as errors,
        subprocess.Popen(
            argv, cwd=folder, env=os.environ | {"TMPDIR": str(folder / "tmp")}, stdout=errors, stderr=errors
        ) as process,
    ):
        try:
            time.sleep(after_s)
            with suppress(psutil.Error, IndexError):  # it may have ended, or have no child
                if choose:
                    choose(psutil.Process(process.pid).children(recursive=True)).send_signal(signal.SIGKILL)
                    time.sleep(1)
                    process.terminate()  # a sweep, for one, goes on to its next point
                    process.wait(60)
        finally:
            process.kill()
    with suppress(AssertionError):
        wait_until(lambda: not any(_left_behind(folder).values()), "it has been cleared away", timeout_s=10)
    wrong = _left_behind(folder) | {
        "devices were left": set(psutil.net_if_addrs()) - devices,
        "it printed a traceback": "Traceback" in (folder / "errors").read_text(),
        "a folder did not open": not all(_opens(path.parent) for path in folder.rglob("run.json")),
    }
    return [what for what, found in wrong.items() if found]


def filled(folder, name="run, live", room_bytes=40_000):
    """Work on a small disk that holds an earlier run, until it is full. Returns what is wrong afterwards."""
    folder.mkdir(exist_ok=True)
    _inputs(folder)
    earlier = Path(__file__).parents[1] / "tests/fixtures/runs/format-1"
    script = """
        mount -t tmpfs -o size=4m none disk && cp -r "$1" disk/earlier
        head -c "$(($(df --output=avail -B1 disk | tail -n 1) - $2))" /dev/zero >disk/other
        shift 2; "$@" --out disk/out >/dev/null 2>errors; echo $? >code
        rm disk/other; cp -r disk/. copied/; ps -e -o stat=,comm= | grep -v ^Z >left
    """
    for each in ("disk", "copied"):
        (folder / each).mkdir()
    inside = [
        "unshare",
        *["--user", "--map-root-user"] * bool(os.geteuid()),
        "--mount",
        "--pid",
        "--fork",
        "--mount-proc",
    ]
    argv = [*inside, "sh", "-c", script, "sh", earlier, str(room_bytes), STEPWIRE, *COMMANDS[name][0]]
    subprocess.run(argv, cwd=folder, check=True, timeout=300)
    errors = (folder / "errors").read_text()
    copied = folder / "copied"
    wrong = {
        "it did not fail": (folder / "code").read_text() != "1\n",
        "it did not say why": "No space left" not in errors or "Traceback" in errors,
        "processes were left": set((folder / "left").read_text().split()[1::2]) - {"sh", "ps", "grep"},
        "the earlier run changed": _contents(copied / "earlier") != _contents(earlier),
        "temporary files were left": list(copied.rglob(".*")),
        "a folder did not open": not all(_opens(path.parent) for path in copied.rglob("run.json")),
    }
    return [what for what, found in wrong.items() if found]


def kills():
    table = Table(f"At least {_KILLS} SIGKILLs at random moments", "command", "kills", "what went wrong")
    chance = random.Random(0)
    for name, (_, window_s) in COMMANDS.items():
        wrong = Counter()
        count = ceil(_KILLS / len(COMMANDS))
        for number in range(count):
            with scratch() as folder:  # every other kill takes one of the command's own processes
                wrong.update(killed(folder, name, chance.uniform(0.3, window_s), chance.choice if number % 2 else None))
        table.row(name, str(count), ", ".join(f"{what} ({n})" for what, n in wrong.items()) or "nothing", met=not wrong)


def full_disk():
    table = Table("A disk that fills up", "command", "what went wrong")
    for name in COMMANDS:
        with scratch() as folder:
            wrong = filled(folder, name, {"calibrate": 0, "search": 5000}.get(name, 40_000))
        table.row(name, ", ".join(wrong) or "nothing", met=not wrong)
