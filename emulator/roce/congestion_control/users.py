"""A user's own congestion control, with a check of what it sets after each call."""

from collections.abc import Mapping
from functools import partial
from numbers import Real

from stepwire.emulator.roce.congestion_control.control import CongestionControl
from stepwire.emulator.roce.feedback import Connection, Feedback
from stepwire.emulator.roce.plug_ins import PlugIn

_MOST_HEADER_BYTES = 1024


def scheme_in(plug_in: PlugIn) -> type[CongestionControl]:
    scheme = plug_in.named
    if not (isinstance(scheme, type) and issubclass(scheme, CongestionControl)):
        raise plug_in.error("is not a subclass of stepwire.CongestionControl; derive it from that")
    if not (isinstance(scheme.header_bytes, int) and 0 <= scheme.header_bytes <= _MOST_HEADER_BYTES):
        raise plug_in.error(f"has header_bytes = {scheme.header_bytes!r}; give 0 to {_MOST_HEADER_BYTES}")
    return scheme


class UsersControl(CongestionControl):
    def __init__(self, connection: Connection, plug_in: PlugIn, parameters: Mapping[str, object]) -> None:
        super().__init__(connection)
        self._plug_in = plug_in
        self._own: CongestionControl = plug_in.call(partial(plug_in.named, connection, **parameters))
        if getattr(self._own, "connection", None) is None:
            raise plug_in.error("was not set up; call super().__init__(connection) first in its __init__")
        self.acts_at_once = bool(self._own.acts_at_once)
        self._counts_packets = type(self._own).on_sent is not CongestionControl.on_sent
        self._take_over("__init__", -1)

    def _take_over(self, method: str, now_ps: int) -> None:
        own = self._own
        try:
            is_sound = own.rate_bps >= 0 and own.window_bytes >= 0 and own.timer_ps >= now_ps + 1
        except TypeError:
            is_sound = False
        if not is_sound:
            raise self._plug_in.error(self._fault(method, now_ps))
        self.rate_bps = own.rate_bps
        self.window_bytes = own.window_bytes
        self.timer_ps = own.timer_ps

    def _fault(self, method: str, now_ps: int) -> str:
        for name in ("rate_bps", "window_bytes"):
            value = getattr(self._own, name)
            if not (isinstance(value, Real) and float(value) >= 0):
                return f"set {name} to {value!r} in {method}; give a number from 0 up, or math.inf"
        problem = f"set timer_ps to {self._own.timer_ps!r} in {method}, at {max(now_ps, 0)} ps"
        return f"{problem}; give a later time, such as now_ps + 10**6, or math.inf"

    def on_ack(self, ack: Feedback) -> None:
        self._plug_in.call(self._own.on_ack, ack)
        self._take_over("on_ack", ack.now_ps)

    def on_nack(self, nack: Feedback) -> None:
        self._plug_in.call(self._own.on_nack, nack)
        self._take_over("on_nack", nack.now_ps)

    def on_timeout(self, timeout: Feedback) -> None:
        self._plug_in.call(self._own.on_timeout, timeout)
        self._take_over("on_timeout", timeout.now_ps)

    def on_timer(self, now_ps: int) -> None:
        self._own.timer_ps = self.timer_ps
        self._plug_in.call(self._own.on_timer, now_ps)
        self._take_over("on_timer", now_ps)

    def on_sent(self, now_ps: int, size_bytes: int) -> None:
        if self._counts_packets:
            self._plug_in.call(self._own.on_sent, now_ps, size_bytes)
            self._take_over("on_sent", now_ps)
