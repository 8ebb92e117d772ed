"""Today's code beside another checkout's, which STEPWIRE_BASELINE names. Run `scripts/setup` in that checkout first."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.table import Table
from tests.support import roce_cases
from tests.support.closed_forms import GIB, collective
from tests.support.harness import ms, saved, scratch

_ROOT = Path(__file__).parents[1]
_REPEATS = 3
# A script's time is its rehearsal's, which is PyTorch's.
_TIME_EACH_EXAMPLE = """
import json, time, stepwire
from stepwire.testbed.scenario.examples import examples

stepwire.predict("llama-dp")
times_s = {}
for name, path in examples().items():
    if "kind: script" not in path.read_text() and "kind: train" not in path.read_text():
        start_s = time.process_time()
        stepwire.predict(name)
        times_s[name] = time.process_time() - start_s
print(json.dumps(times_s))
"""
_HOPS_A_SECOND = """
import json, sys, time, stepwire

scenario = stepwire.load(json.loads(sys.argv[1]))
stepwire.predict(scenario, model="flow")  # for its imports
start_s = time.process_time()
counted = stepwire.predict(scenario, model="packet").summary["predicted"]["packet"]["roce"]
print(counted["packet_hops"] / (time.process_time() - start_s))
"""
_COMMAND = "from stepwire.testbed.cli.app import main; main()"


def _checkouts():
    if "STEPWIRE_BASELINE" not in os.environ:
        sys.exit("set STEPWIRE_BASELINE to the checkout to compare with")
    return Path(os.environ["STEPWIRE_BASELINE"]), _ROOT


def _output(checkout, code, *arguments):
    environment = os.environ | {"PYTHONPATH": str(checkout / "src")}
    return json.loads(subprocess.check_output([sys.executable, "-P", "-c", code, *arguments], env=environment))


def _times_s(checkout):
    return _output(checkout, _TIME_EACH_EXAMPLE)


def predict_speed():
    checkouts = _checkouts()
    rounds = [[_times_s(checkout) for checkout in checkouts] for _ in range(_REPEATS)]
    title = "Processor time to predict each example, without imports (target: at most 20% more)"
    table = Table(title, "example", "baseline", "now", "ratio")
    for name in rounds[0][0]:
        then_s = min(baseline[name] for baseline, _ in rounds)
        now_s = min(now[name] for _, now in rounds)
        table.row(name, ms(then_s), ms(now_s), f"{now_s / then_s:.2f}", met=now_s <= 1.2 * then_s)


def data_plane_speed():
    table = Table(
        "Million packet-hops a second under DCQCN (target: twice as many)", "case", "baseline", "now", "ratio"
    )
    cases = {
        "8 to 1": roce_cases.incast(8, 400_000, congestion_control="dcqcn", switch_buffer="4 MiB"),
        "victim": roce_cases.victim(500_000, congestion_control="dcqcn", switch_buffer="4 MiB"),
        "64 to 1": roce_cases.incast(64, 40_000, congestion_control="dcqcn"),
    }
    for name, scenario in cases.items():
        rounds = [
            [_output(each, _HOPS_A_SECOND, json.dumps(scenario)) for each in _checkouts()] for _ in range(_REPEATS)
        ]
        then, now = map(max, zip(*rounds, strict=True))
        table.row(name, f"{then / 1e6:.2f}", f"{now / 1e6:.2f}", f"{now / then:.2f}", met=now >= 2 * then)


def _wall_s(checkout, *arguments):
    with scratch() as folder:
        start_s = time.monotonic()
        _output(checkout, _COMMAND, *arguments, "--json", "--out", folder / "out")
        return time.monotonic() - start_s


def run_speed():
    table = Table("Wall time", "command", "baseline", "now", "times as fast", "target")
    with scratch() as folder:
        ring = saved(folder, collective("all_reduce", 256, GIB, iterations=1).scenario)
        for name, arguments, target in (
            ("a ring of 256 ranks, in virtual time", ("run", ring, "--engine", "virtual"), 2),
            ("the demo", ("demo",), 2.3),
        ):
            then_s, now_s = (_wall_s(checkout, *arguments) for checkout in _checkouts())
            times = f"{then_s:.0f} s", f"{now_s:.0f} s", f"{then_s / now_s:.2f}"
            table.row(name, *times, str(target), met=then_s >= target * now_s)
