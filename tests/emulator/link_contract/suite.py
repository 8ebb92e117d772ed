import json
import sys
import time
from pathlib import Path

from stepwire.emulator.engines import ENGINES
from stepwire.emulator.engines.engine import Launch


def run_inside(engine, argv, folder, memory_bytes=2**30):
    with ENGINES[engine].start(Launch(argv, folder, folder / "log", memory_bytes, wall_time_s=900)) as running:
        while not running.finished():
            time.sleep(0.1)


def overtaken(qdisc, kind, frames, folder):
    """How many of these frames arrive out of order, live."""
    results, program = folder / "results.json", Path(__file__).with_name("order.py")
    run_inside("live", [sys.executable, "-P", str(program), qdisc, kind, str(frames), str(results)], folder)
    return json.loads(results.read_text())


def measure(engine, backend, folder):
    """Every case's measurements, from one start of the engine."""
    results = folder / "results.json"
    run_inside(engine, [sys.executable, "-P", str(Path(__file__).with_name("cases.py")), backend, str(results)], folder)
    return json.loads(results.read_text())
