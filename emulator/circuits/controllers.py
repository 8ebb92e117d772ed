"""The controller for each kind of timetable."""

from stepwire.emulator.circuits.controller import Controller
from stepwire.emulator.circuits.phased import PhasedController
from stepwire.emulator.circuits.rotor import RotorController

CONTROLLERS: dict[str, type[Controller]] = {
    "fixed": Controller,
    "on-demand": PhasedController,
    "provisioned": PhasedController,
    "cycle": RotorController,
}
