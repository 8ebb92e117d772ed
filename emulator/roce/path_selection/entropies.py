"""Ultra Ethernet's four ways to choose among 64 entropies, as in the consortium's simulator (uet-htsim)."""

from array import array
from collections import deque
from typing import TYPE_CHECKING

from stepwire.emulator.roce.path_selection.selector import PathSelector

if TYPE_CHECKING:
    from stepwire.emulator.roce.feedback import Connection, Feedback

_ENTROPIES = 64
_HASHES = 2**30
_MARK_PENALTY = 1
_TRIM_PENALTY = 4
_MOST_PENALTY = 15
_KEPT = 8
_FROZEN_PS = 10**10
_EXPLORED_PACKETS = 16


class Oblivious(PathSelector):
    """Each entropy once in a round, in a new order each round."""

    def __init__(self, connection: "Connection") -> None:
        PathSelector.__init__(self, connection)
        self._random = connection.random
        self._hashes = array("q", bytes(8 * _ENTROPIES))
        for entropy in range(_ENTROPIES):
            self._hashes[entropy] = self._random.below(_HASHES)
        self._place = _ENTROPIES
        self._order = 0

    def path_of(self, entropy: int) -> int:
        """Switches hash an entropy, so some paths get more of them than others."""
        return self._hashes[entropy]

    def choose(self, now_ps: int) -> int:
        return self._next_in_the_round()

    def _next_in_the_round(self) -> int:
        if self._place == _ENTROPIES:
            self._place = 0
            self._order = self._random.below(_ENTROPIES)
        self._place += 1
        return (self._place - 1) ^ self._order


class Bitmap(Oblivious):
    """The same, but an entropy that met congestion is skipped for some rounds."""

    def __init__(self, connection: "Connection") -> None:
        Oblivious.__init__(self, connection)
        self._penalties = array("q", bytes(8 * _ENTROPIES))

    def choose(self, now_ps: int) -> int:
        entropy = self._next_in_the_round()
        if not self._penalties[entropy]:
            return entropy
        self._penalties[entropy] -= 1
        for _ in range(_ENTROPIES):
            entropy = self._next_in_the_round()
            if not self._penalties[entropy]:
                break
        return entropy

    def _penalise(self, entropy: int, penalty: int) -> None:
        self._penalties[entropy] = min(self._penalties[entropy] + penalty, _MOST_PENALTY)

    def on_ack(self, ack: "Feedback") -> None:
        if ack.is_marked:
            self._penalise(ack.entropy, _MARK_PENALTY)

    def on_nack(self, nack: "Feedback") -> None:
        if nack.is_last_hop:
            self.on_ack(nack)
        else:
            self._penalise(nack.entropy, _TRIM_PENALTY)

    def on_timeout(self, timeout: "Feedback") -> None:
        self._penalise(timeout.entropy, _MOST_PENALTY)


class Mixed(Bitmap):
    """Each entropy that came back unmarked is used again. The bitmap supplies the rest."""

    def __init__(self, connection: "Connection") -> None:
        Bitmap.__init__(self, connection)
        self._good: deque[int] = deque()

    def choose(self, now_ps: int) -> int:
        return self._good.popleft() if self._good else Bitmap.choose(self, now_ps)

    def on_ack(self, ack: "Feedback") -> None:
        if ack.is_marked:
            self._penalise(ack.entropy, _MARK_PENALTY)
        else:
            self._good.append(ack.entropy)


class Reps(Oblivious):
    """REPS (Bonato et al., 2024): the last few unmarked entropies are used once more, and otherwise a random one.

    A time-out may mean that a link has failed. For a while after one, it keeps to the entropies that it knows.
    """

    def __init__(self, connection: "Connection") -> None:
        Oblivious.__init__(self, connection)
        self._fresh: deque[int] = deque(maxlen=_KEPT)
        self._known: deque[int] = deque(maxlen=_KEPT)
        self._frozen_until_ps = 0
        self._to_explore = 0

    def choose(self, now_ps: int) -> int:
        if 0 < self._frozen_until_ps < now_ps:
            self._frozen_until_ps = 0
            self._to_explore = _EXPLORED_PACKETS
            self._fresh.clear()
            self._known.clear()
        if self._to_explore:
            self._to_explore -= 1
        elif self._frozen_until_ps and self._known:
            self._known.rotate(-1)
            return self._known[len(self._known) - 1]
        elif self._fresh:
            return self._fresh.popleft()
        return self._random.below(_ENTROPIES)

    def on_ack(self, ack: "Feedback") -> None:
        if not ack.is_marked:
            self._fresh.append(ack.entropy)
            self._known.append(ack.entropy)

    def on_nack(self, nack: "Feedback") -> None:
        if nack.is_last_hop:
            self.on_ack(nack)

    def on_timeout(self, timeout: "Feedback") -> None:
        if not (self._frozen_until_ps or self._to_explore):
            self._frozen_until_ps = timeout.now_ps + _FROZEN_PS
