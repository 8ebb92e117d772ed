"""The data plane's clock. Its timers play a knock-out tournament, which the earliest wins.

Setting a timer replays one path of the tree, without a branch that a processor could mispredict. A binary heap took
half of the data plane's time. Of timers that are due together, the one in the lowest slot fires first.
"""

from array import array

NEVER_PS = 2**62
_NEVER_PS = NEVER_PS


class Timer:
    def __init__(self, scheduler: "Scheduler") -> None:
        self.scheduler = scheduler
        self.is_set = False
        self.fires_ps = 0
        self.slot = -1
        self.keeps_slot = False

    def fire(self) -> None:
        raise NotImplementedError


class Scheduler:
    def __init__(self) -> None:
        self.now_ps = 0
        self.fired = 0
        self.interrupted = False  # a timer sets this to end `run` early
        self._timers: list[Timer | None] = []  # by slot
        self._free: list[int] = []
        self._grow(2)

    def _grow(self, leaves: int) -> None:
        # Node 1 is the root, and node n's children are 2n and 2n + 1. Each holds its earliest time, and whose it is.
        self._leaves = leaves
        self._times_ps = array("q", [NEVER_PS]) * (2 * leaves)
        self._slots = array("q", [0]) * (2 * leaves)
        for timer in self._timers:
            if timer is not None and timer.is_set:
                self._replay(timer.slot, timer.fires_ps)

    def give_slot(self, timer: Timer, for_good: bool) -> None:
        """A timer that has no slot for good takes one only while it is set."""
        if not self._free:
            self._free.append(len(self._timers))
            self._timers.append(None)
            if len(self._timers) > self._leaves:
                self._grow(2 * self._leaves)
        timer.slot = self._free.pop()
        timer.keeps_slot = for_good
        self._timers[timer.slot] = timer

    def next_ps(self) -> int:
        return self._times_ps[1]

    def set(self, timer: Timer, at_ps: int) -> None:
        if timer.slot < 0:
            self.give_slot(timer, False)
        timer.is_set = True
        timer.fires_ps = at_ps
        self._replay(timer.slot, at_ps)

    def cancel(self, timer: Timer) -> None:
        if timer.is_set:
            timer.is_set = False
            self._withdraw(timer)

    def run(self, until_ps: int, most_timers: int) -> bool:
        """Fire the timers that are due by then. Returns whether it got there, and was not cut short."""
        self.interrupted = False
        last = self.fired + most_timers
        until_ps = min(until_ps, _NEVER_PS - 1)
        while self._times_ps[1] <= until_ps:
            if self.interrupted or self.fired == last:
                return False
            timer = self._timers[self._slots[1]]
            assert timer is not None
            self.now_ps = timer.fires_ps
            timer.is_set = False
            self.fired += 1
            timer.fire()
            if not timer.is_set and timer.slot >= 0:  # most set themselves again, which saves a replay
                self._withdraw(timer)
        return not self.interrupted

    def skip_to(self, time_ps: int) -> None:
        """Move the clock on, once `run` has got there. By itself it stays at the last timer."""
        self.now_ps = max(self.now_ps, time_ps)

    def _withdraw(self, timer: Timer) -> None:
        self._replay(timer.slot, _NEVER_PS)
        if not timer.keeps_slot:
            self._free.append(timer.slot)
            self._timers[timer.slot] = None
            timer.slot = -1

    def _replay(self, slot: int, time_ps: int) -> None:
        node = self._leaves + slot
        self._times_ps[node] = time_ps
        self._slots[node] = slot
        while node > 1:
            rival_ps = self._times_ps[node ^ 1]
            rival = self._slots[node ^ 1]
            rival_wins = int(rival_ps < time_ps + (node & 1))  # the left one wins a tie
            slot += (rival - slot) & -rival_wins  # a compiler makes a branch of `if`
            time_ps = min(time_ps, rival_ps)
            node >>= 1
            self._times_ps[node] = time_ps
            self._slots[node] = slot
