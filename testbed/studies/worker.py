"""One point in a process of its own, which ends when its caller does."""

import json
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

from stepwire.emulator.engines.cores import claimed_machine
from stepwire.emulator.engines.engine import ending, environment, last_lines, tethered
from stepwire.errors import StepwireError


class Order(NamedTuple):
    """All that another machine needs, apart from any Python files that the scenario names."""

    name: str
    scenario: str  # as YAML, with its byte factor
    engine: str
    least_time: float


def measure(order: Order, folder: Path) -> str:
    """What went wrong, if the run could not even be judged."""
    with tempfile.TemporaryDirectory(prefix="stepwire-") as name:
        log, file = Path(name, "log"), Path(name, "order.json")
        file.write_text(json.dumps(order))
        argv = [sys.executable, "-P", "-m", __name__, str(file), str(folder.resolve())]
        with (
            claimed_machine() if order.engine == "live" else nullcontext(),
            tethered(argv, log, environment()) as process,
        ):
            status = process.wait()
        return (last_lines(log, 4) or f"its process {ending(status)}") if status else ""


def _main(order: Order, folder: Path) -> None:
    from stepwire.testbed.loading.loader import load_document
    from stepwire.testbed.run.runner import emulate
    from stepwire.testbed.scaling.scale import choose_scale
    from stepwire.testbed.scenario.document import parse

    try:
        scenario = load_document(order.name, parse(order.scenario, order.name), Path())
        emulate(scenario, choose_scale(scenario, order.engine, order.least_time), folder, order.engine)
    except (StepwireError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    _main(Order(*json.loads(Path(sys.argv[1]).read_text())), Path(sys.argv[2]))
