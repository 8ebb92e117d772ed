"""stepwire: a live emulation testbed for AI training networks.

The names in `__all__` are the public API. They load on first use, so importing the package is instant.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stepwire.emulator.circuits.policy import Cycle, Demand, Fixed, Phased
    from stepwire.errors import InputError, PrerequisiteError, RunError, StepwireError
    from stepwire.rows import Rows
    from stepwire.testbed.predict.loading.loader import load
    from stepwire.testbed.predict.predict import Prediction, predict
    from stepwire.testbed.run.check import check
    from stepwire.testbed.run.runner import Result, run
    from stepwire.testbed.scenario.scenario import Scenario
    from stepwire.testbed.tools.calibration.calibrate import Calibration, calibrate
    from stepwire.testbed.tools.search.search import search
    from stepwire.testbed.tools.simulators.compare.findings import compare
    from stepwire.testbed.tools.sweeps.sweep import sweep
    from stepwire.workloads.plan.schedule import Call, Step, Transfer
    from stepwire.workloads.script.marker import step

__all__ = [
    "Calibration",
    "Call",
    "Cycle",
    "Demand",
    "Fixed",
    "InputError",
    "Phased",
    "Prediction",
    "PrerequisiteError",
    "Result",
    "Rows",
    "RunError",
    "Scenario",
    "Step",
    "StepwireError",
    "Transfer",
    "calibrate",
    "check",
    "compare",
    "load",
    "predict",
    "run",
    "search",
    "step",
    "sweep",
]

_MODULES = {
    "emulator.circuits.policy": ("Cycle", "Demand", "Fixed", "Phased"),
    "errors": ("InputError", "PrerequisiteError", "RunError", "StepwireError"),
    "testbed.calibration.calibrate": ("Calibration", "calibrate"),
    "testbed.prediction.predict": ("Prediction", "predict"),
    "rows": ("Rows",),
    "testbed.search.search": ("search",),
    "testbed.simulators.compare.findings": ("compare",),
    "testbed.studies.sweep": ("sweep",),
    "testbed.run.check": ("check",),
    "testbed.run.runner": ("Result", "run"),
    "testbed.loading.loader": ("load",),
    "testbed.loading.scenario": ("Scenario",),
    "workloads.plan.schedule": ("Call", "Step", "Transfer"),
    "workloads.script.marker": ("step",),
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("stepwire")
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"stepwire.{module}"), name)
    raise AttributeError(f"module 'stepwire' has no attribute {name!r}")
