"""Runs one point of a sweep in its own process, which ends when its caller does."""

import json
import shutil
import sys
import threading
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from stepwire.emulator.engines.cores import reserve_machine
from stepwire.emulator.engines.engine import child_process_group, describe_exit, environment, last_lines
from stepwire.errors import StepwireError
from stepwire.temporary import temporary_folder
from stepwire.testbed.predict.loading.build import build


class PointSpec(NamedTuple):
    """Everything that is needed to run a point, apart from files that the scenario names."""

    name: str
    scenario: str  # as YAML, with its byte factor
    engine: str
    min_time_factor: float
    label: str = ""


def _remove_hidden(folder: Path) -> None:
    """A run's temporary files. An interrupted point is killed, and their own removers may have died before it."""
    for path in folder.glob(".*"):
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)


def measure(spec: PointSpec, folder: Path, stop: threading.Event | None = None) -> str:
    """Run one point, or until `stop` is set. Returns what went wrong if the run has no verdict, and otherwise ""."""
    with temporary_folder() as scratch, ExitStack() as afterwards:
        afterwards.callback(_remove_hidden, folder)
        log = scratch / "log"
        file = scratch / "order.json"
        file.write_text(json.dumps(spec))
        argv = [sys.executable, "-P", "-m", __name__, str(file), str(folder.resolve())]
        with (
            reserve_machine() if spec.engine == "live" else nullcontext(),
            child_process_group(argv, log, environment() | {"TMPDIR": str(scratch)}) as process,
        ):
            while stop and process.poll() is None and not stop.wait(0.1):
                pass
            if stop and stop.is_set():
                return "the sweep was interrupted"
            status = process.wait()
        return (last_lines(log, 4) or f"its process {describe_exit(status)}") if status else ""


def _main(spec: PointSpec, folder: Path) -> None:
    from stepwire.testbed.run.runner import emulate
    from stepwire.testbed.run.scaling.scale import choose_scale
    from stepwire.testbed.scenario.parsing.document import parse_yaml
    from stepwire.testbed.scenario.parsing.parser import parse_document

    try:
        name, settings, document = parse_document(spec.name, parse_yaml(spec.scenario, spec.name), Path())
        scenario = replace(build(settings, name, document), label=spec.label)
        emulate(scenario, choose_scale(scenario, spec.engine, spec.min_time_factor), folder, spec.engine)
    except (StepwireError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    _main(PointSpec(*json.loads(Path(sys.argv[1]).read_text())), Path(sys.argv[2]))
