"""Engines decide where a command runs: on this machine's kernel, or in virtual time."""

from stepwire.emulator.engines.engine import Engine
from stepwire.emulator.engines.live import Live
from stepwire.emulator.engines.virtual import Virtual

ENGINES: dict[str, Engine] = {"live": Live(), "virtual": Virtual()}
