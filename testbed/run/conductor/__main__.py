"""The conductor's command. It takes a run folder, or `--wait=FD` to load first and read the folder from there."""

import json
import os
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from stepwire.emulator.host.heap import reserve_python_heap
from stepwire.scapy_cache import avoid_a_foreign_scapy_cache

_MODULE_BYTES = 32 * 2**20


def _await_folder(descriptor: int) -> str:
    with os.fdopen(descriptor) as pipe:
        folder, log = json.load(pipe)
    with Path(log).open("ab") as output:
        for stream in (1, 2):
            os.dup2(output.fileno(), stream)
    return str(folder)


def main(argument: str) -> None:
    reserve_python_heap(_MODULE_BYTES)
    avoid_a_foreign_scapy_cache()
    from stepwire.testbed.run.conductor.conductor import conduct, import_pytorch

    option, _, descriptor = argument.partition("=")
    if option == "--wait":
        with suppress(Exception):  # it will be tried again, with a log to write to
            import_pytorch()
            import_module("stepwire.emulator.network.probes")
        argument = _await_folder(int(descriptor))
    conduct(Path(argument))


if __name__ == "__main__":
    main(sys.argv[1])
    os._exit(0)  # PyTorch takes a while to unload, and everything is written
