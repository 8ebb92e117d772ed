"""Mininet's prompt on a scenario's fabric, scaled as a run would scale it."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from itertools import combinations

from stepwire.emulator.engines.engine import environment
from stepwire.emulator.engines.live import isolated
from stepwire.emulator.graph.fabric import Fabric
from stepwire.emulator.transports.transport import HostStack
from stepwire.errors import RunError
from stepwire.testbed.run.conductor.circuit_wiring import Wiring


def open_prompt(fabric: Fabric, host_stack: HostStack, wiring: Wiring | None) -> int:
    """Return the prompt's exit status. It shares this process's terminal, and dies with this process."""
    with tempfile.TemporaryFile() as handover:
        pickle.dump((fabric, host_stack, wiring), handover)
        handover.seek(0)
        argv = isolated([sys.executable, "-P", "-m", __name__, str(handover.fileno())])
        signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for whatever runs at the prompt
        tied = ["setpriv", "--pdeathsig=KILL", *argv]
        return subprocess.run(tied, env=environment(), pass_fds=[handover.fileno()]).returncode


def _prompt(handover: int) -> None:
    from mininet.cli import CLI
    from mininet.log import setLogLevel

    from stepwire.emulator.network.building import network
    from stepwire.testbed.run.conductor.circuit_control import CircuitControl

    with os.fdopen(handover, "rb") as file:
        fabric, host_stack, wiring = pickle.load(file)
    setLogLevel("output")
    pairs = wiring.first_routes if wiring else combinations(range(fabric.gpus), 2)
    with network(fabric, pairs, host_stack, with_shells=True) as net, ExitStack() as stack:
        net.shape()
        if wiring and wiring.timetable.stages:
            CircuitControl(net, wiring, stack).switches.rewire([], wiring.timetable.stages[0].trunks)
        CLI(net.mininet)


if __name__ == "__main__":
    try:
        _prompt(int(sys.argv[1]))
    except RunError as error:
        sys.exit(f"error: {error}")
