"""A rank's buffers in one iteration: what its messages are sent from, and where they arrive."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from stepwire.workloads.actions.expansion import Message, only_copies, receives_in_place, sums_in_place
from stepwire.workloads.plan.tasks import Collective, Plan
from stepwire.workloads.runtime.program import RankProgram
from stepwire.workloads.runtime.values import Bytes, Values


def one_byte() -> Bytes:
    return np.zeros(1, np.uint8)


class Buffers:
    def __init__(self, plan: Plan, rank: int, program: RankProgram, iteration: int) -> None:
        self._plan = plan
        self.values: dict[int, Values] = {}
        self.of_task: dict[int, Bytes] = {}
        self.unchanging: set[int] = set()  # tasks whose buffers are sent from and received into as they are
        self._in_place: set[int] = set()
        self._summed_in_place: set[int] = set()
        self._inboxes: dict[str, Bytes] = {}
        if rank < plan.ranks:
            self._fill(program, iteration)
        else:
            self._clear_sums(program)

    def _fill(self, program: RankProgram, iteration: int) -> None:
        salt = iteration * len(self._plan.tasks) * self._plan.ranks
        for index, owner in program.owners.items():
            task = self._plan.tasks[index]
            assert isinstance(task, Collective)
            if only_copies(task):
                self.unchanging.add(index)
            if owner == index:
                self.values[index] = replace(program.values[index], salt=salt + program.values[index].salt)
                if receives_in_place(task) and self.values[index].copies is None:
                    self._in_place.add(index)
                if sums_in_place(task):
                    self._summed_in_place.add(index)
            self.of_task[index] = self.values[index].fresh_buffer() if owner == index else self.of_task[owner]

    def _clear_sums(self, program: RankProgram) -> None:
        """A reducing switch has no values of its own. The ranks check what it sends them."""
        sizes: dict[int, int] = defaultdict(int)
        for action in program.actions:
            sizes[action.task] = max([sizes[action.task], *(message.span[1] for message in action.receives)])
        self.of_task = {task: np.full(size, 0, np.uint8) for task, size in sizes.items()}

    def span_of(self, task: int, message: Message) -> Bytes:
        return self.of_task[task][slice(*message.span)]

    def inbox(self, task: int, message: Message) -> Bytes:
        if message.is_signal:
            return one_byte()
        if task in self.unchanging or (task in self._in_place and not message.reduce):
            return self.span_of(task, message)
        if task in self._summed_in_place and message.reduce:  # the message and the rank's input swap places
            self._inboxes[message.flow_id] = self.values[task].input(message.span)
            return self.span_of(task, message)
        # Filled, so that no page faults while data arrives.
        self._inboxes[message.flow_id] = np.full(message.size_bytes, 0, np.uint8)
        return self._inboxes[message.flow_id]

    def apply(self, task: int, message: Message) -> None:
        """Take in a message that has arrived."""
        inbox = self._inboxes.pop(message.flow_id, None)
        if inbox is None:
            return
        target = self.span_of(task, message)
        if message.reduce:
            target += inbox
        else:
            target[:] = inbox

    def check(self) -> None:
        for index, values in self.values.items():
            values.check(self.of_task[index], self._plan.tasks[index].name)
