"""Gives a sweep's points one scale where that costs little, so that only the scenario differs between them."""

from collections.abc import Mapping
from contextlib import suppress

from stepwire.errors import InputError
from stepwire.testbed.run.scaling.scale import Scale, choose_scale
from stepwire.testbed.scenario.scenario import Scenario, with_scale

_MAX_WALL_TIME_RATIO = 2  # times a point's own wall time


def shared_scales(scenarios: Mapping[str, Scenario], own: Mapping[str, Scale], engine: str) -> dict[str, Scale]:
    """Each point's scale.

    A point only moves to a smaller byte factor or a larger time factor, which loses no accuracy.
    """

    def joined(name: str, byte_factor: int, time_factor: float) -> Scale | None:
        if scenarios[name].settings.scale.bytes not in (None, byte_factor):
            return None
        if own[name].info.bytes == byte_factor and own[name].info.time >= time_factor:
            return own[name]
        with suppress(InputError):
            info = own[name].info
            scenario = with_scale(scenarios[name], bytes=byte_factor, split=info.split, cut_through=info.cut_through)
            scale = choose_scale(scenario, engine, time_factor)
            return scale if scale.wall_time_s <= _MAX_WALL_TIME_RATIO * own[name].wall_time_s else None
        return None

    # With packets of the true size, results hardly depend on the scale.
    shared = {name: own[name] for name in own if not scenarios[name].transport.uses_kernel_frames}
    left = sorted((name for name in own if name not in shared), key=lambda name: own[name].info.bytes)
    while left:
        byte_factor = own[left[0]].info.bytes
        group = {name: scale for name in left if (scale := joined(name, byte_factor, 1))}
        time_factor = max(scale.info.time for scale in group.values())
        for name, scale in group.items():
            shared[name] = scale if scale.info.time == time_factor else joined(name, byte_factor, time_factor) or scale
        left = [name for name in left if name not in group]
    return shared
