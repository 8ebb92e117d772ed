"""Finds a scenario's aspects."""

from stepwire.testbed.run.scaling.aspects.aspect import Aspect
from stepwire.testbed.run.scaling.aspects.circuits import Circuits
from stepwire.testbed.run.scaling.aspects.data_plane import SoftwareNics
from stepwire.testbed.run.scaling.aspects.kernel_tcp import KernelTcp
from stepwire.testbed.run.scaling.aspects.script import Script
from stepwire.testbed.scenario.scenario import Scenario


def aspects_of(scenario: Scenario) -> list[Aspect]:
    """The transport is last, since what it adds to a message comes on top of the others."""
    aspects: list[Aspect] = []
    if scenario.circuit_plan:
        aspects.append(Circuits(scenario))
    if scenario.recording:
        aspects.append(Script(scenario))
    transport = KernelTcp if scenario.transport.uses_kernel_frames else SoftwareNics
    return [*aspects, transport(scenario)]
