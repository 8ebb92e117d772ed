"""The ways to choose paths, by the scenario's `routing` or `entropy`."""

from collections.abc import Callable
from functools import partial

from stepwire.emulator.roce.feedback import Connection
from stepwire.emulator.roce.path_selection.entropies import Bitmap, Mixed, Oblivious, Reps
from stepwire.emulator.roce.path_selection.port_selector import PortSelector
from stepwire.emulator.roce.path_selection.selector import PathSelector
from stepwire.emulator.roce.path_selection.shortest_queue import ShortestQueue
from stepwire.emulator.roce.path_selection.spraying import Spraying
from stepwire.emulator.roce.path_selection.users import wrapper_for
from stepwire.emulator.roce.plug_ins import PlugIn

# Under ECMP a queue pair has one route, so nothing is left to choose.
IN_SWITCHES: dict[str, type[PortSelector]] = {"ecmp": PortSelector, "spray": Spraying, "adaptive": ShortestQueue}
AT_SENDERS: dict[str, type[PathSelector]] = {"mixed": Mixed, "oblivious": Oblivious, "bitmap": Bitmap, "reps": Reps}


def selector_maker(routing: str) -> Callable[[Connection], PathSelector] | None:
    """None where switches choose. Raises `SchemeError` if a user's file cannot be used."""
    if routing in IN_SWITCHES:
        return None
    if routing in AT_SENDERS:
        return AT_SENDERS[routing]
    plug_in = PlugIn("routing", routing)
    return partial(wrapper_for(plug_in), plug_in=plug_in)
