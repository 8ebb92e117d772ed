"""Chooses a queue pair's congestion control."""

from stepwire.emulator.roce.config import RoceConfig
from stepwire.emulator.roce.congestion_control.control import CongestionControl
from stepwire.emulator.roce.congestion_control.dcqcn import Dcqcn


def congestion_control_for(config: RoceConfig, is_ethernet: bool) -> CongestionControl:
    """A route inside a server has none."""
    if config.dcqcn and is_ethernet:
        return Dcqcn(config.dcqcn, config.window_follows_rate)
    return CongestionControl()
