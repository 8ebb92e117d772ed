"""Today's code beside another checkout's, which STEPWIRE_BASELINE names. Run `scripts/setup` in that checkout first."""

import json
import os
import subprocess
import sys
from pathlib import Path

from benchmarks.table import Table
from tests.support.harness import ms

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


def _times_s(checkout):
    environment = os.environ | {"PYTHONPATH": str(checkout / "src")}
    return json.loads(subprocess.check_output([sys.executable, "-P", "-c", _TIME_EACH_EXAMPLE], env=environment))


def predict_speed():
    if "STEPWIRE_BASELINE" not in os.environ:
        sys.exit("set STEPWIRE_BASELINE to the checkout to compare with")
    checkouts = Path(os.environ["STEPWIRE_BASELINE"]), _ROOT
    rounds = [[_times_s(checkout) for checkout in checkouts] for _ in range(_REPEATS)]
    title = "Processor time to predict each example, without imports (target: at most 20% more)"
    table = Table(title, "example", "baseline", "now", "ratio")
    for name in rounds[0][0]:
        then_s = min(baseline[name] for baseline, _ in rounds)
        now_s = min(now[name] for _, now in rounds)
        table.row(name, ms(then_s), ms(now_s), f"{now_s / then_s:.2f}", met=now_s <= 1.2 * then_s)
