"""The conductor's input, and how it is passed into the engine."""

import pickle
from dataclasses import dataclass
from pathlib import Path

from stepwire.emulator.faults.effects import Effect
from stepwire.emulator.graph.fabric import Fabric
from stepwire.emulator.transports.transport import HostStack
from stepwire.testbed.run.conductor import CONDUCTOR
from stepwire.testbed.run.conductor.circuit_wiring import Wiring
from stepwire.workloads.plan.tasks import Plan
from stepwire.workloads.script.playback import ScriptPlayback

SPEC_FILE = ".job"


@dataclass(frozen=True, kw_only=True)
class RunSpec:
    """What to emulate, in emulated units. It holds no prediction of how long a transfer takes."""

    fabric: Fabric
    plan: Plan
    pairs: set[tuple[int, int]]
    wiring: Wiring | None  # on circuits
    playback: "ScriptPlayback | None"  # of a real program
    host_stack: HostStack
    effects: tuple[Effect, ...]
    byte_factor: int
    time_factor: float
    iterations: range  # warm-ups are below 0
    tick_s: float  # between signs of life
    posting_s: float  # for some ranks' ready-to-receive messages to arrive, before the next ranks send theirs
    sample_s: float  # between readings of how late timers are
    queue_s: float  # between readings of the queues
    timeout_s: float  # how long nothing at all may happen
    lanes: dict[str, int]  # by flow: which of several connections it takes, where each flow has a queue pair
    paced: dict[tuple[int, int], float]  # by sender and receiver: the most bits a second on each connection
    captures: tuple[tuple[int, int], ...] = ()  # the ends of links

    def hand_over(self, folder: Path) -> list[str]:
        """Write the spec into its run folder, and return the command that executes it."""
        (folder / SPEC_FILE).write_bytes(pickle.dumps(self))
        return [*CONDUCTOR, str(folder)]

    @staticmethod
    def take(folder: Path) -> "RunSpec":
        spec: RunSpec = pickle.loads((folder / SPEC_FILE).read_bytes())
        (folder / SPEC_FILE).unlink()
        return spec
