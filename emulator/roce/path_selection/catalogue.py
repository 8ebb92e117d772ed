"""The path selectors, by the scenario's `routing`."""

from stepwire.emulator.roce.path_selection.selector import PathSelector
from stepwire.emulator.roce.path_selection.shortest_queue import ShortestQueue
from stepwire.emulator.roce.path_selection.spraying import Spraying

# Under ECMP a queue pair has one route, so nothing is left to choose.
PATH_SELECTORS: dict[str, type[PathSelector]] = {"ecmp": PathSelector, "spray": Spraying, "adaptive": ShortestQueue}
