"""A controller's reconfiguration as a record, for runs and predictions alike."""

from stepwire.emulator.circuits.controller import Reconfiguration
from stepwire.monitoring.run_folder.schema import Switching


def switching_record(done: Reconfiguration, start_s: float, end_s: float, time_factor: float) -> Switching:
    """`start_s` and `end_s` are already on the records' clock."""
    return Switching(
        iteration=done.iteration,
        task=done.task if done.task >= 0 else None,
        circuits=[(trunk.a, trunk.b, trunk.width) for trunk in done.trunks],
        removed=[trunk.pair for trunk in done.removed],
        start_s=start_s,
        end_s=end_s,
        duration_s=(done.end_s - done.start_s) / time_factor,
        stall_s=done.stall_s / time_factor,
        late_s=done.late_s / time_factor,
        slot_wait_s=done.slot_wait_s / time_factor,
    )
