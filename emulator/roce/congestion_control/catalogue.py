"""The congestion controls, by the scenario's `congestion_control`."""

from collections.abc import Callable
from functools import partial

from stepwire.emulator.roce.config import RoceConfig, Signalling
from stepwire.emulator.roce.congestion_control.control import CongestionControl
from stepwire.emulator.roce.congestion_control.dcqcn import ConnectX, Dcqcn
from stepwire.emulator.roce.congestion_control.hpcc import Hpcc
from stepwire.emulator.roce.congestion_control.nscc import Nscc
from stepwire.emulator.roce.congestion_control.timely import Timely
from stepwire.emulator.roce.congestion_control.users import UsersControl, scheme_in
from stepwire.emulator.roce.feedback import Connection
from stepwire.emulator.roce.plug_ins import PlugIn

CONTROLS: dict[str, type[CongestionControl]] = {
    "dcqcn": Dcqcn,
    "hpcc": Hpcc,
    "nscc": Nscc,
    "timely": Timely,
    "none": CongestionControl,
}


def signalling_of(name: str) -> Signalling:
    """Raises `SchemeError` if a user's file cannot be used."""
    scheme = CONTROLS.get(name) or scheme_in(PlugIn("congestion_control", name))
    return Signalling(
        marks=bool(scheme.uses_marks) and name != "none",
        telemetry=bool(scheme.uses_telemetry),
        acks_every_packet=bool(scheme.acks_every_packet),
        header_bytes=scheme.header_bytes,
    )


def control_maker(config: RoceConfig) -> Callable[[Connection], CongestionControl]:
    name = config.congestion_control
    if name not in CONTROLS:
        return partial(UsersControl, plug_in=PlugIn("congestion_control", name), parameters=config.parameters)
    if config.dcqcn:
        return partial(ConnectX if config.dcqcn.like == "connectx" else Dcqcn, config=config.dcqcn)
    if config.hpcc:
        return partial(Hpcc, config=config.hpcc)
    if config.timely:
        return partial(Timely, config=config.timely)
    return CONTROLS[name]
