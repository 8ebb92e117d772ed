"""A user's own path selection: a `PathSelector`, or a function of the connection and a packet's number."""

from itertools import count
from numbers import Integral

from stepwire.emulator.roce.feedback import Connection, Feedback
from stepwire.emulator.roce.path_selection.selector import PathSelector
from stepwire.emulator.roce.plug_ins import PlugIn

_ENTROPIES = 2**31


def _checked(plug_in: PlugIn, given: object) -> int:
    if not (isinstance(given, int | Integral) and 0 <= int(given) < _ENTROPIES):
        raise plug_in.error(f"returned {given!r} for a path; return a whole number from 0 to {_ENTROPIES - 1}")
    return int(given)


class UsersFunction(PathSelector):
    def __init__(self, connection: Connection, plug_in: PlugIn) -> None:
        super().__init__(connection)
        self._plug_in = plug_in
        self._numbers = count()

    def choose(self, now_ps: int) -> int:
        return _checked(self._plug_in, self._plug_in.call(self._plug_in.named, self.connection, next(self._numbers)))


class UsersSelector(PathSelector):
    def __init__(self, connection: Connection, plug_in: PlugIn) -> None:
        super().__init__(connection)
        self._plug_in = plug_in
        self._own: PathSelector = plug_in.call(plug_in.named, connection)

    def choose(self, now_ps: int) -> int:
        return _checked(self._plug_in, self._plug_in.call(self._own.choose, now_ps))

    def path_of(self, entropy: int) -> int:
        return _checked(self._plug_in, self._plug_in.call(self._own.path_of, entropy))

    def on_ack(self, ack: Feedback) -> None:
        self._plug_in.call(self._own.on_ack, ack)

    def on_nack(self, nack: Feedback) -> None:
        self._plug_in.call(self._own.on_nack, nack)

    def on_timeout(self, timeout: Feedback) -> None:
        self._plug_in.call(self._own.on_timeout, timeout)


def wrapper_for(plug_in: PlugIn) -> type[UsersFunction] | type[UsersSelector]:
    named = plug_in.named
    if isinstance(named, type) and issubclass(named, PathSelector):
        return UsersSelector
    if isinstance(named, type) or not callable(named):
        raise plug_in.error("is neither a function nor a subclass of stepwire.PathSelector; make it one")
    return UsersFunction
