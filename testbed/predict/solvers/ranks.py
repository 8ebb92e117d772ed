"""The ranks of a simulation. Each begins an action when those before it have ended.

In gloo's own collectives a message first waits for the receiver's "ready" notice, which queues behind data like any
other message.
"""

from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Protocol

from stepwire.testbed.predict.solvers.clock import Clock
from stepwire.testbed.predict.solvers.fluids import ModelledFlow
from stepwire.testbed.scenario.messages.paths import Paths
from stepwire.workloads.actions.expansion import Action, is_native
from stepwire.workloads.algorithms.gloo import SENDS_BEFORE_RECEIVING
from stepwire.workloads.plan.tasks import Collective, Compute, Plan, Task


class Surroundings(Protocol):
    def reached(self, task: int, rank: int) -> None: ...

    def computed_by_s(self, task: Compute, rank: int) -> float:
        """When a task that starts now will end."""

    def notify(self, flow: ModelledFlow) -> None:
        """Send the notice that this message's receiver is ready."""

    def hand_over(self, flow: ModelledFlow) -> None: ...

    def all_handed_over(self) -> None:
        """That was the last message of an action."""


class Progress:
    """One node's action, and how far it has come in this iteration."""

    def __init__(self, node: int, action: Action, task: Task, is_in_gloo: bool) -> None:
        self.node = node
        self.action = action
        self.task = task
        self.is_in_gloo = is_in_gloo
        self.span_key = action.task, node
        self.span_s: list[float] | None = None  # of its task on this rank
        self.sends: list[int] = []  # among the flows
        self.receives: list[int] = []
        self.followers: list[Progress] = []
        self.waits = len(action.after)
        self.unmet = 0
        self.awaited = 0  # it ends once it has begun, its sends have been let go and its receives have arrived


class Ranks:
    def __init__(self, plan: Plan, programs: Sequence[Sequence[Action]], paths: Paths, clock: Clock) -> None:
        self._ranks = plan.ranks
        self._clock = clock
        self._actions: list[Progress] = []
        self.flows: list[ModelledFlow] = []
        self.numbers: dict[str, int] = {}  # of the flows, by id
        self.ended = 0  # actions and messages, in all iterations
        self.actions_left = 0
        self._on_begin: Callable[[Progress], None] = self._begin
        self._on_one_less: Callable[[Progress], None] = self._one_less
        native = list(map(is_native, plan.tasks))
        for node, program in enumerate(programs):
            self._add_program(node, program, plan.tasks, native, paths)
        self._match_receives()

    @property
    def count(self) -> int:
        """Of the actions and messages in an iteration."""
        return len(self._actions) + len(self.flows)

    def _add_program(
        self, node: int, program: Sequence[Action], tasks: Sequence[Task], native: list[bool], paths: Paths
    ) -> None:
        first = len(self._actions)
        for action in program:
            task = tasks[action.task]
            progress = Progress(node, action, task, native[action.task])
            for index in action.after:
                earlier = self._actions[first + index]
                earlier.followers.append(progress)
            for sent in action.sends:
                progress.sends.append(len(self.flows))
                self.numbers[sent.flow_id] = len(self.flows)
                flow = ModelledFlow(
                    sent.flow_id,
                    action.task,
                    node,
                    sent.peer,
                    sent.number,
                    sent.span[1] - sent.span[0],
                    paths.of(action.task, node, sent.peer, sent.number),
                    task.stream,
                    sent.channel,
                    progress.is_in_gloo,
                    sent.is_signal,
                    task.limit if isinstance(task, Collective) and not sent.is_signal else None,
                )
                flow.send_action = len(self._actions)
                self.flows.append(flow)
            self._actions.append(progress)

    def _match_receives(self) -> None:
        for index, progress in enumerate(self._actions):
            for message in progress.action.receives:
                number = self.numbers[message.flow_id]
                progress.receives.append(number)
                self.flows[number].receive_action = index

    def start(self, starts_s: Sequence[float], surroundings: Surroundings) -> None:
        """An iteration starts, for each rank after its delay. A switch that reduces has none."""
        self._surroundings = surroundings
        self._origin_s = self._clock.now_s
        self.spans_s: dict[tuple[int, int], list[float]] = {}
        self._meeting: dict[tuple[int, int], list[Progress]] = {}  # by task and group
        self.actions_left = len(self._actions)
        self._clock.is_stopped = False
        for flow in self.flows:
            flow.missing = 2 if flow.inside_gloo else 1
            flow.end_s = 0.0
        for progress in self._actions:
            progress.unmet = progress.waits
            progress.awaited = 1 + len(progress.sends) + len(progress.receives)
            if not progress.waits:
                delay_s = starts_s[progress.node] if progress.node < len(starts_s) else 0.0
                self._clock.call(self._origin_s + delay_s, self._on_begin, (progress,))

    def _begin(self, progress: Progress) -> None:
        if progress.node < self._ranks:
            self._open_span(progress)
        if progress.action.meets:
            self._meet(progress)
            return
        if progress.is_in_gloo:
            self._call_gloo(progress)
        elif progress.sends:
            for number in progress.sends:
                self._send(self.flows[number])
            self._surroundings.all_handed_over()
        if isinstance(progress.task, Compute):
            end_s = self._surroundings.computed_by_s(progress.task, progress.node)
        else:
            end_s = self._clock.now_s + progress.action.wait_s
        self._clock.call(end_s, self._on_one_less, (progress,))

    def _open_span(self, progress: Progress) -> None:
        progress.span_s = self.spans_s.get(progress.span_key)
        if progress.span_s is None:
            self._surroundings.reached(progress.action.task, progress.node)
            progress.span_s = [self._clock.now_s - self._origin_s] * 2
            self.spans_s[progress.span_key] = progress.span_s

    def _meet(self, progress: Progress) -> None:
        group = progress.action.meets
        waiting = self._meeting.setdefault((progress.action.task, group[0]), [])
        waiting.append(progress)
        if len(waiting) == len(group):
            for each in waiting:
                self._one_less(each)

    def _call_gloo(self, progress: Progress) -> None:
        sends = [(number, True) for number in progress.sends]
        notices = [(number, False) for number in progress.receives]
        if isinstance(progress.task, Collective) and progress.task.op in SENDS_BEFORE_RECEIVING:
            calls = [call for both in zip_longest(sends, notices) for call in both if call]
        else:
            calls = notices + sends
        for number, is_a_send in calls:
            if is_a_send:
                self._send(self.flows[number])
            else:
                self._surroundings.notify(self.flows[number])

    def _send(self, flow: ModelledFlow) -> None:
        flow.start_s = self._clock.now_s - self._origin_s
        self._permit(flow)

    def _permit(self, flow: ModelledFlow) -> None:
        flow.missing -= 1
        if not flow.missing:
            self._surroundings.hand_over(flow)
            self._one_less(self._actions[flow.send_action])

    def arrive(self, flow: ModelledFlow) -> None:
        if flow.permits is not None:
            self._permit(flow.permits)
            return
        self.ended += 1
        flow.end_s = self._clock.now_s - self._origin_s
        self._one_less(self._actions[flow.receive_action])

    def _one_less(self, progress: Progress) -> None:
        progress.awaited -= 1
        if progress.awaited:
            return
        self.actions_left -= 1
        self._clock.is_stopped = not self.actions_left
        self.ended += 1
        if progress.span_s is not None:
            progress.span_s[1] = self._clock.now_s - self._origin_s
        for follower in progress.followers:
            follower.unmet -= 1
            if not follower.unmet:
                self._clock.call(self._clock.now_s, self._on_begin, (follower,))
