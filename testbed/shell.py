"""Mininet's prompt on a scenario's fabric, scaled as a run would scale it."""

import os
import pickle
import sys
from itertools import combinations
from typing import NoReturn

from stepwire.emulator.engines.engine import environment
from stepwire.emulator.engines.live import isolated
from stepwire.emulator.fabric import Fabric
from stepwire.emulator.tcp import Tcp
from stepwire.errors import RunError


def become_prompt(fabric: Fabric, tcp: Tcp) -> NoReturn:
    """Replace this process with the prompt, so that it keeps the terminal and the fabric dies with it."""
    handover = os.memfd_create("fabric", flags=0)
    with os.fdopen(handover, "wb", closefd=False) as file:
        pickle.dump((fabric, tcp), file)
    os.lseek(handover, 0, os.SEEK_SET)
    argv = isolated([sys.executable, "-P", "-m", __name__, str(handover)])
    os.execvpe(argv[0], argv, environment())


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
