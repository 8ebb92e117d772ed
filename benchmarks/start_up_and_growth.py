"""How soon runs start, how large they can be, and how their cost grows."""

import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median

from benchmarks.table import Table
from stepwire.emulator.engines.engine import environment
from stepwire.emulator.engines.live import isolated
from tests.support.closed_forms import GIB, MIB, NIC, collective, star
from tests.support.harness import STEPWIRE, run, saved, scratch, stepwire
from tests.support.processes import descendants, memory_bytes, wait_until


def rails(servers, workload, **more):
    fabric = {"kind": "rail", "servers": servers, "gpus_per_server": 8, "nic": NIC}
    return {"fabric": fabric | {"scale_up": {"rate": "3600 Gb/s", "delay": "500 ns"}}, "workload": workload, **more}


@contextmanager
def _started(argv, **options):
    with subprocess.Popen(argv, stderr=subprocess.DEVNULL, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def _weights(pid):
    """Of the whole command, and of the processes that have PyTorch, with whichever forked them."""
    family = [pid, *descendants(pid)]
    return memory_bytes(family), memory_bytes(each for each in family if _has_torch(each))


def _has_torch(pid):
    with suppress(OSError):
        return "libtorch" in Path(f"/proc/{pid}/maps").read_text()


def stock_start(ranks):
    with scratch() as folder:
        argv = [sys.executable, "-m", "benchmarks.stock_mininet", str(ranks), folder / "store"]
        start_s = time.monotonic()
        with _started(isolated(argv), env=environment(), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            assert process.stdout.readline() == b"ready\n"
            return time.monotonic() - start_s, *_weights(process.pid)


def _records(folder):
    path = folder / "run/records.jsonl"
    return path.read_text() if path.exists() else ""


def own_start(ranks):
    """From the command's start to the first collective's, with the scale's planning and the probes."""
    with scratch() as folder:
        lab = saved(folder, collective("all_reduce", ranks, 4096, scale={"time": 100}).scenario)
        start_s = time.monotonic()
        with _started([STEPWIRE, "run", lab, "--out", folder / "run"]) as process:
            wait_until(lambda: "warm-up 1" in _records(folder), "the ranks are connected")
            return time.monotonic() - start_s, *_weights(process.pid)


def startup():
    table = Table("32 ranks to their first collective (target: 12 times)", "", "stock Mininet", "stepwire", "ratio")
    titles = ("time", 1, "s"), ("memory of everything", 1e6, "MB"), ("memory for each rank", 32e6, "MB")
    medians = []
    for start in (stock_start, own_start):
        each = []
        for _ in range(3):
            time.sleep(3)  # the kernel takes a while to clear the last one away
            each.append(start(32))
        medians.append(map(median, zip(*each, strict=True)))
    for (title, unit, name), theirs, ours in zip(titles, *medians, strict=True):
        shown = (f"{each / unit:,.{0 if unit == 1e6 else 1}f} {name}" for each in (theirs, ours))
        table.row(title, *shown, f"{theirs / ours:.1f}", met=theirs / ours >= 12)


def _sized(table, title, scenario, engine, tolerance, limit_s):
    outcome = run(scenario, engine)
    shown = f"{outcome.error:+.2%}", outcome.verdict, f"{outcome.wall_s:,.0f} s", f"{outcome.peak_bytes / 1e9:.1f} GB"
    met = outcome.valid and abs(outcome.error) < tolerance and outcome.wall_s < limit_s and outcome.peak_bytes < 16e9
    table.row(title, *shown, met=met)


def wide():
    columns = "case", "from the flow model", "verdict", "wall time", "memory"
    table = Table("32 ranks live (target: valid within 5%, in 2 minutes)", *columns)
    ring = collective("all_reduce", 32, GIB).scenario
    _sized(table, "a 1 GiB ring all-reduce on one switch", ring, "live", 0.05, 120)
    _sized(table, "the same on 4 servers of 8", rails(4, ring["workload"]), "live", 0.05, 120)


def large():
    columns = "case", "from the flow model", "verdict", "wall time", "memory"
    table = Table("256 ranks in virtual time (target: within 2%, in 20 minutes and 16 GB)", *columns)
    workload = {"kind": "collective", "op": "all_reduce", "size": "1 GiB", "algorithm": "hierarchical", "chunks": 4}
    title = "a 1 GiB hierarchical all-reduce in 4 chunks, on 32 servers of 8"
    _sized(table, title, rails(32, workload, iterations=1), "virtual", 0.02, 1200)


def _timed(scenario, command, *arguments, allowed=(0,)):
    with scratch() as folder:
        start_s = time.monotonic()
        done = stepwire(command, saved(folder, scenario), *arguments, allowed=allowed)
        return time.monotonic() - start_s, done


def predictions():
    table = Table("Llama-3.1-70B predicted", "GPUs", "model", "target", "wall time")
    for dp, pp, model, target_s in ((128, 16, "alpha-beta", 10), (2048, 1, "alpha-beta", 10), (8, 4, "flow", 60)):
        workload = {"kind": "llm", "model": "llama-3.1-70b", "parallel": {"dp": dp, "tp": 8, "pp": pp}}
        wall_s, _ = _timed(rails(dp * pp, workload | {"micro_batches": 16}), "predict", "--model", model)
        title = f"{8 * dp * pp:,}: DP {dp:,}, TP 8, PP {pp}"
        table.row(title, model, f"{target_s} s", f"{wall_s:.1f} s", met=wall_s < target_s)


def _cost(scenario):
    """A live run's wall time, and the most memory that its ranks held."""
    with scratch() as folder:
        start_s = time.monotonic()
        most = 0
        with _started(
            [STEPWIRE, "run", saved(folder, scenario), "--out", folder / "run"], stdout=subprocess.DEVNULL
        ) as process:
            while process.poll() is None:
                most = max(
                    most, memory_bytes(p for p, name in descendants(process.pid).items() if name.startswith("rank-"))
                )
                time.sleep(0.5)
        return time.monotonic() - start_s, most


def _flows(count):
    flows = [{"src": n % 4, "dst": (n + 1) % 4, "size": "10 MB", "start": f"{n * 100} us"} for n in range(count)]
    return star(4, {"kind": "flows", "flows": flows}, iterations=1, warmup=0)


def growth():
    columns = "", "wall time", "ratio", "the ranks' memory", "ratio"
    table = Table("Ten times the work, live (target: ten times the time, and flat memory)", *columns)
    for title, small, big in (
        (
            "3 and 30 iterations",
            *(collective("all_reduce", 4, 64 * MIB, iterations=n, warmup=0).scenario for n in (3, 30)),
        ),
        ("40 and 400 flows", _flows(40), _flows(400)),
    ):
        small_s, small_bytes = _cost(small)
        big_s, big_bytes = _cost(big)
        shown = f"{small_s:.0f} s, {big_s:.0f} s", f"{big_s / small_s:.1f}"
        shown += f"{small_bytes / 1e6:.0f} MB, {big_bytes / 1e6:.0f} MB", f"{big_bytes / small_bytes:.2f}"
        table.row(title, *shown, met=big_s < 10 * small_s and big_bytes < 1.2 * small_bytes)


def refusals():
    table = Table("Runs that cannot fit (target: refused at once)", "case", "wall time", "it says")
    ring = collective("all_reduce", 8, 16 * GIB).scenario["workload"]
    for title, scenario in (
        ("16,384 GPUs", rails(2048, ring)),
        ("a ring of 1,024", rails(128, ring)),
        ("16 GiB at a byte factor of 1", rails(1, ring, scale={"bytes": 1})),
        ("a ring of 512", rails(64, ring)),
    ):
        wall_s, done = _timed(scenario, "check", allowed=(0, 2))
        said = done.stderr.split(": ", 3)[-1].partition(". `")[0].strip()
        table.row(title, f"{wall_s:.1f} s", said, met=done.returncode == 2 and wall_s < 5)
