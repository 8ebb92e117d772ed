"""Mininet's prompt on a scenario's fabric, scaled as a run would scale it."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
from itertools import combinations

from stepwire.emulator.engines.engine import environment
from stepwire.emulator.engines.live import isolated
from stepwire.emulator.fabric import Fabric
from stepwire.emulator.tcp import Tcp
from stepwire.errors import RunError


def open_prompt(fabric: Fabric, tcp: Tcp) -> int:
    """Return the prompt's exit status. It shares this process's terminal, and dies with this process."""
    with tempfile.TemporaryFile() as handover:
        pickle.dump((fabric, tcp), handover)
        handover.seek(0)
        argv = isolated([sys.executable, "-P", "-m", __name__, str(handover.fileno())])
        signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for whatever runs at the prompt
        tied = ["setpriv", "--pdeathsig=KILL", *argv]
        return subprocess.run(tied, env=environment(), pass_fds=[handover.fileno()]).returncode


def _prompt(handover: int) -> None:
    from mininet.cli import CLI
    from mininet.log import setLogLevel

    from stepwire.emulator.network import network

    with os.fdopen(handover, "rb") as file:
        fabric, tcp = pickle.load(file)
    setLogLevel("output")
    with network(fabric, combinations(range(fabric.gpus), 2), tcp) as net:
        net.shape()
        CLI(net.mininet)


if __name__ == "__main__":
    try:
        _prompt(int(sys.argv[1]))
    except RunError as error:
        sys.exit(f"error: {error}")
