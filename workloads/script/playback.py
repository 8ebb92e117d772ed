"""A script's recording, scaled for the emulation."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from stepwire.workloads.script.program import Program
from stepwire.workloads.script.recording import Pattern, Recording


class PlaybackStep(NamedTuple):
    pattern: Pattern
    first_task: int  # the pattern's first task, counted among the tasks of all patterns
    on_circuits: bool  # circuits are booked only for the commonest pattern


@dataclass(frozen=True)
class ScriptPlayback:
    program: Program
    patterns: list[Pattern]  # in emulated time
    order: list[int]
    iterations: range
    ended_by: str

    @classmethod
    def of(cls, recording: Recording, time_factor: float) -> "ScriptPlayback":
        patterns = [replace(each, plan=each.plan.scaled(1, time_factor), real_work=[]) for each in recording.patterns]
        assert recording.program
        return cls(recording.program, patterns, recording.order, recording.iterations, recording.rehearsal.ended_by)

    @property
    def has_tail(self) -> bool:
        """Whether the program runs on after its last iteration, as one more step that is not recorded."""
        return len(self.order) > len(self.iterations)

    def step(self, iteration: int) -> PlaybackStep:
        index = self.order[iteration - self.iterations.start]
        first_task = sum(len(pattern.plan.tasks) for pattern in self.patterns[:index])
        return PlaybackStep(self.patterns[index], first_task, on_circuits=index == 0 and iteration in self.iterations)
