"""Runs inside the guest: many prepared jobs after one boot and one import of PyTorch."""

import os
import sys
from importlib import import_module
from pathlib import Path

from stepwire.emulator.host.heap import reserve_heap
from stepwire.testbed.run.conductor.conductor import conduct

if __name__ == "__main__":
    reserve_heap(2**27)
    for module in (
        "stepwire.workloads.runtime.supervisor",
        "stepwire.emulator.network.probes",
        *os.environ["PRELOAD"].split(),
    ):
        import_module(module)
    for folder in sys.argv[1:]:
        if not os.fork():
            conduct(Path(folder))
            os._exit(0)
        assert os.wait()[1] == 0, folder
    os._exit(0)
