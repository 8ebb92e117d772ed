"""The controller that reconfigures between phases, either when a whole group asks or ahead of time."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from stepwire.emulator.circuits.controller import Controller, HeldMessage, Reconfiguration, SwitchDriver
from stepwire.emulator.circuits.timetable import CircuitSet, Timetable, blockers
from stepwire.emulator.graph.fabric import CircuitSwitches
from stepwire.emulator.graph.trunk import Trunk


@dataclass(eq=False)
class _ScheduledSet:
    """The state of one circuit set in one iteration."""

    stage: CircuitSet
    iteration: int
    absent: set[int]  # of its group
    undelivered: int
    blockers: int = 0
    blocks: list["_ScheduledSet"] = field(default_factory=list)
    held: list[str] = field(default_factory=list)
    free_s: float = 0.0  # when its last blocker ended
    asked_s: float = 0.0
    claimed: bool = False
    open_s: float | None = None
    ended: bool = False
    switching: Reconfiguration | None = None  # until its stall is known


class PhasedController(Controller):
    def __init__(
        self, timetable: Timetable, switches: CircuitSwitches, holds: Mapping[str, HeldMessage], driver: SwitchDriver
    ):
        super().__init__(timetable, switches, holds, driver)
        self._blockers = blockers(timetable.stages)
        self._messages = Counter(hold.stage for hold in holds.values())
        self._stages_of: dict[tuple[int, int], list[int]] = defaultdict(list)
        for index, stage in enumerate(timetable.stages):
            for rank in stage.group:
                self._stages_of[stage.task, rank].append(index)
        self._turns: list[_ScheduledSet] = []
        self._next: list[_ScheduledSet] = []
        self._opening: list[_ScheduledSet] = []
        self._up: dict[tuple[int, int], Trunk] = {}  # by first port

    def begin(self, iteration: int, at_s: float) -> None:
        self._turns = self._next or self._line_up(iteration, [], at_s)
        self._next = self._line_up(iteration + 1, self._turns, at_s)
        for turn in self._turns + self._next if self._timetable.mode == "provisioned" else self._turns:
            self._claim(turn)

    def _line_up(self, iteration: int, earlier: list[_ScheduledSet], at_s: float) -> list[_ScheduledSet]:
        turns = [
            _ScheduledSet(stage, iteration, set(stage.group), self._messages[index], free_s=at_s)
            for index, stage in enumerate(self._timetable.stages)
        ]
        for turn, indices in zip(turns, self._blockers, strict=True):
            for blocker in (turns[i] if i >= 0 else earlier[i] for i in indices if i >= 0 or earlier):
                if not blocker.ended:
                    blocker.blocks.append(turn)
                    turn.blockers += 1
        return turns

    def reached(self, task: int, rank: int, at_s: float) -> None:
        for turn in (self._turns[index] for index in self._stages_of[task, rank]):
            turn.absent.remove(rank)
            turn.asked_s = max(turn.asked_s, at_s)
            self._claim(turn)
            self._record(turn)

    def wanted(self, flow_id: str, at_s: float) -> None:
        turn = self._turns[self._holds[flow_id].stage]
        if turn.open_s is None:
            turn.held.append(flow_id)
        else:
            self._driver.release(flow_id, max(at_s, turn.open_s))

    def arrived(self, flow_id: str, at_s: float) -> None:
        turn = self._turns[self._holds[flow_id].stage]
        turn.undelivered -= 1
        if not turn.undelivered:
            idle_s = at_s + self._switches.ack_s
            self._at(idle_s, lambda: self._end(turn, idle_s))

    def _claim(self, turn: _ScheduledSet) -> None:
        ahead = self._timetable.mode == "provisioned"
        if turn.claimed or turn.blockers:
            return
        # Circuits that are there already cost nothing, so nobody need wait for the rest of the group.
        if turn.absent and not ahead and self._ports_held.changes(turn.stage.trunks)[1]:
            return
        due_s = turn.free_s if ahead else max(turn.free_s, turn.asked_s)

        def switched(new: Sequence[Trunk], old: Sequence[Trunk], start_s: float) -> None:
            end_s = self._driver.now_s()
            if new:
                late_s = end_s - due_s - self._switches.dark_s
                turn.switching = Reconfiguration(
                    iteration=turn.iteration,
                    task=turn.stage.task,
                    trunks=new,
                    removed=old,
                    start_s=start_s,
                    end_s=end_s,
                    stall_s=0.0,
                    late_s=late_s,
                )
            self._up |= {trunk.ports[0]: trunk for trunk in new}
            self._record(turn)
            candidates = [turn]
            if new:  # only then can an earlier set have come up
                candidates = [*self._opening, turn]
                self._opening = []
            for candidate in candidates:
                if self._is_up(candidate):
                    self._open(candidate, end_s if new else due_s)
                else:
                    self._opening.append(candidate)

        turn.claimed = True
        for trunk in self._ports_held.changes(turn.stage.trunks)[1]:
            self._up.pop(trunk.ports[0], None)
        self._switch(turn.stage.trunks, switched)

    def _is_up(self, turn: _ScheduledSet) -> bool:
        """Whether all of the set's trunks are up. One that it shares with an earlier set may still be dark."""
        return all(self._up.get(trunk.ports[0]) == trunk for trunk in turn.stage.trunks)

    def _open(self, turn: _ScheduledSet, at_s: float) -> None:
        turn.open_s = at_s
        for flow_id in turn.held:
            self._driver.release(flow_id, at_s)
        if not turn.undelivered:
            self._at(at_s, lambda: self._end(turn, at_s))

    def _record(self, turn: _ScheduledSet) -> None:
        done = turn.switching
        if done and not turn.absent:
            self._driver.record(done._replace(stall_s=max(done.end_s - max(done.start_s, turn.asked_s), 0.0)))
            turn.switching = None

    def _end(self, turn: _ScheduledSet, at_s: float) -> None:
        turn.ended = True
        for later in turn.blocks:
            later.blockers -= 1
            later.free_s = max(later.free_s, at_s)
            self._claim(later)
