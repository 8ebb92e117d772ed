"""Whether a live run can be believed on a busy machine, and what a kill or a full disk leaves behind."""

import os
import random
import signal
import subprocess
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from statistics import median

from benchmarks.cases import MIB, collective
from benchmarks.harness import STEPWIRE, Table, hogs, run, saved, scratch, stepwire
from benchmarks.processes import descendants, processes, wait_until

_RUNS, _KILLS = 30, 50
_CASE = collective("all_reduce", 4, 256 * MIB, iterations=2).scenario
# With the priority of an ordinary user, which is no higher than the hogs'.
UNPRIVILEGED = ["unshare", "--user", "--map-user=1000", "--map-group=1000"]


def contention():
    columns = "", "valid", "at the first attempt", "inconclusive", "valid ones from the quiet median"
    table = Table(f"{_RUNS} live runs each (target: 27 quiet ones valid, and none valid beyond 5%)", *columns)
    quiet, busy = [run(_CASE, "live", wrapper=UNPRIVILEGED) for _ in range(_RUNS)], []
    for number in range(_RUNS):
        with hogs((2, 4, 8)[number % 3]):
            busy.append(run(_CASE, "live", wrapper=UNPRIVILEGED))
    usual_s = median(each.time_s for each in quiet)
    for title, outcomes in (("quiet", quiet), ("beside 2, 4 or 8 busy loops", busy)):
        errors = [each.time_s / usual_s - 1 for each in outcomes if each.valid]
        counts = len(errors), sum(each.verdict == "valid" for each in outcomes), _RUNS - len(errors)
        met = all(abs(error) < 0.05 for error in errors) and (outcomes is busy or len(errors) >= 27)
        table.row(title, *map(str, counts), f"{min(errors, default=0):+.2%} to {max(errors, default=0):+.2%}", met=met)


def _contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def _victim(process, family, target):
    if target == "the command":
        return process.pid
    for pid, name in family.items():
        with suppress(OSError):
            if name == "rank-1" if target == "a rank" else "delay_loop" in Path(f"/proc/{pid}/cmdline").read_text():
                return pid
    return None


def killed(folder, target, after_s):
    """Kill a run's process this long after it appears. Returns what is wrong afterwards."""
    folder.mkdir()
    argv = [STEPWIRE, "run", saved(folder, _CASE | {"iterations": 100}), "--out", folder / "run"]
    family = {}

    def appeared():
        family.update(descendants(process.pid))
        return _victim(process, family, target)

    with subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        try:
            victim = wait_until(appeared, f"{target} is there")
            time.sleep(after_s)
            family.update(descendants(process.pid))
            os.kill(victim, signal.SIGKILL)
            _, errors = process.communicate(timeout=60)
        finally:
            process.kill()
    with suppress(AssertionError):
        wait_until(lambda: not family.keys() & processes().keys(), "its processes are gone", timeout_s=10)
    recorded = (folder / "run/run.json").exists()
    wrong = {
        "processes were left": family.keys() & processes().keys(),
        "it printed a traceback": "Traceback" in errors,
        "it did not fail": process.returncode not in (1, -signal.SIGKILL),
        "report did not open it": recorded and stepwire("report", folder / "run", allowed=(0, 1, 2)).returncode,
    }
    return [what for what, found in wrong.items() if found]


def filled(folder, room_bytes=40_000):
    """Run on a small disk of its own that holds an earlier run, until it is full. Returns what is wrong afterwards."""
    stepwire("run", saved(folder, _CASE | {"iterations": 1}), "--out", folder / "earlier", allowed=(0, 4))
    (folder / "disk").mkdir()
    script = """
        mount -t tmpfs -o size=4m none disk && cp -r earlier disk/
        head -c "$(($(df --output=avail -B1 disk | tail -n 1) - $2))" /dev/zero >disk/other
        "$1" run lab.yaml --set iterations=500 --out disk/run 2>errors; echo $? >code
        cp -r disk/run disk/earlier copied/; ps -e -o comm= >left
    """
    (folder / "copied").mkdir()
    inside = [
        "unshare",
        *["--user", "--map-root-user"] * bool(os.geteuid()),
        "--mount",
        "--pid",
        "--fork",
        "--mount-proc",
    ]
    subprocess.run([*inside, "sh", "-c", script, "sh", STEPWIRE, str(room_bytes)], cwd=folder, check=True, timeout=300)
    errors, earlier = (folder / "errors").read_text(), folder / "copied/earlier"
    wrong = {
        "it did not fail": (folder / "code").read_text() != "1\n",
        "it did not say why": "No space left" not in errors or "Traceback" in errors,
        "processes were left": {"python", "bash", "unshare"} & set((folder / "left").read_text().split()),
        "the earlier run changed": sorted(_contents(earlier).values())
        != sorted(_contents(folder / "earlier").values()),
        "report did not open it": stepwire("report", folder / "copied/run", allowed=(0, 1, 2)).returncode,
    }
    return [what for what, found in wrong.items() if found]


def kills():
    table, chance = (
        Table("Kills at random moments, and a full disk", "what", "times", "what went wrong"),
        random.Random(0),
    )
    targets = [("the command", "a rank", "the delay line")[number % 3] for number in range(_KILLS)]
    with scratch() as root:
        wrong = filled(root)
        table.row("a full disk", "1", ", ".join(wrong) or "nothing", met=not wrong)
        before, found = _contents(root / "earlier"), {target: Counter() for target in targets}
        for number, target in enumerate(targets):
            found[target].update(killed(root / str(number), target, chance.uniform(0, 6 if number % 3 == 0 else 3)))
            found[target].update(["the earlier run changed"] * (_contents(root / "earlier") != before))
        for target, wrong in found.items():
            said = ", ".join(f"{what} ({count})" for what, count in wrong.items()) or "nothing"
            table.row(f"SIGKILL to {target}", str(targets.count(target)), said, met=not wrong)
