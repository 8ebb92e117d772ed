"""Engines decide where an argument list runs: on this kernel, or in virtual time."""

from stepwire.emulator.engines.engine import Engine
from stepwire.emulator.engines.live import Live

ENGINES: dict[str, Engine] = {"live": Live()}
