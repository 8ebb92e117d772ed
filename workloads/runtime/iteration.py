"""One rank's execution of one iteration.

Receives are posted beforehand. gloo can only be waited on, so each connection and tag has a thread that waits
for its messages in order and reads the clock as each arrives. Whichever thread completes an action starts those
that follow it: handing over to another thread would add to every step's time.
"""

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from functools import partial
from time import monotonic, sleep
from typing import Any, NamedTuple

from stepwire.workloads.actions.expansion import (
    Message,
    followers,
    in_sending_order,
    is_native,
    whole_id,
)
from stepwire.workloads.plan.slowdowns import Slowdowns, finish_s
from stepwire.workloads.plan.tasks import IDLE, Compute, Plan, Slice, Task
from stepwire.workloads.runtime.buffers import Buffers, one_byte
from stepwire.workloads.runtime.held_sends import HeldSends
from stepwire.workloads.runtime.peers import PeerConnection, Peers
from stepwire.workloads.runtime.program import RankProgram
from stepwire.workloads.runtime.protocol import (
    UNCOPIED_BYTES,
    Arrived,
    CircuitAccess,
    CircuitNews,
    Delivered,
    Event,
    Here,
    Ran,
    Reached,
    Release,
    Released,
    Sent,
    Wanted,
)
from stepwire.workloads.runtime.slice_sender import SliceSender
from stepwire.workloads.runtime.values import Bytes

_FENCE_TAG = 2**31 - 1
_STREAMS = 2**20 + 1


def _tag(task: Task, message: Message) -> int:
    """gloo matches sends to receives in order, within a connection and a tag."""
    return message.channel * _STREAMS + task.stream


def _credit_tag(tag: int) -> int:
    return _FENCE_TAG - 1 - tag


class _Expected(NamedTuple):
    """A posted receive: of a message, or of one of its slices."""

    action: int
    message: Message
    part: Slice | None
    work: Any


class Iteration:
    def __init__(
        self,
        plan: Plan,
        rank: int,
        program: RankProgram,
        number: int,
        peers: Peers,
        spawn: Callable[[Callable[[], None]], None],
        emit: Callable[[Event], None],
        access: CircuitAccess,
        tell: Callable[[CircuitNews | Here], None],
    ) -> None:
        actions = program.actions
        self._plan = plan
        self._rank = rank
        self._actions = actions
        self._peers = peers
        self._spawn = spawn
        self._emit = emit
        self._access = access
        self._tell = tell
        self._outbox = HeldSends()
        self._followers = followers(actions)
        self._unmet = [len(action.after) for action in actions]
        self._awaited = [len(action.receives) for action in actions]
        self._meetings = {action.task: index for index, action in enumerate(actions) if action.meets}
        for index in self._meetings.values():
            self._awaited[index] = 1
        self._running: set[int] = set()
        self._left_in_task: dict[int, int] = defaultdict(int)
        for action in actions:
            self._left_in_task[action.task] += 1
        self._task_start_s: dict[int, float] = {}
        self._buffers = Buffers(plan, rank, program, number)
        self._sending: list[Any] = []
        self._slices = SliceSender(spawn)
        self._lock = threading.Lock()
        self._finished = threading.Event()
        self.start_s = 0.0
        self.end_s = 0.0
        self.worst_reaction_s = 0.0
        self.compute_late_s = 0.0
        self.reactions_s: list[float] = []  # to messages
        self.releases_s: list[float] = []  # how late held messages left

    def post_receives(self) -> None:
        """Post all receives. Returns once this rank's "ready" notices have been sent and its peers' have arrived."""
        messages = self._post_messages()
        credits = self._post_credits()
        receivers = {self._peers.line(message) for action in self._actions for message in action.sends}
        receivers |= {
            line for (line, _), each in messages.items() if any(e.part and e.part.returns_credit for e in each)
        }
        senders = {line for line, _ in (*messages, *credits)}

        # From here on, these threads take from the queues.
        for expected in messages.values():
            self._spawn(partial(self._await_line, expected))
        for (line, tag), works in credits.items():
            self._spawn(partial(self._await_credits, (line.peer, tag), works))

        # A byte that follows the notices down each connection shows that they have arrived.
        fences = [self._peers.receive(line, one_byte(), _FENCE_TAG) for line in receivers]
        fences += [self._peers.send(line, one_byte(), _FENCE_TAG) for line in senders]
        for fence in fences:
            fence.wait()

    def _post_messages(self) -> dict[tuple[PeerConnection, int], deque[_Expected]]:
        posted: dict[tuple[PeerConnection, int], deque[_Expected]] = defaultdict(deque)
        for index, action in enumerate(self._actions):
            inboxes = {message.flow_id: self._buffers.inbox(action.task, message) for message in action.receives}
            for message, part in in_sending_order(action.receives, self._plan.slices):
                line = self._peers.line(message)
                tag = _tag(self._plan.tasks[action.task], message)
                inbox = inboxes[message.flow_id][part.start : part.stop] if part else inboxes[message.flow_id]
                posted[line, tag].append(_Expected(index, message, part, self._peers.receive(line, inbox, tag)))
        return posted

    def _post_credits(self) -> dict[tuple[PeerConnection, int], deque[Any]]:
        posted: dict[tuple[PeerConnection, int], deque[Any]] = defaultdict(deque)
        if self._plan.slices:
            for action in self._actions:
                for message, part in in_sending_order(action.sends, self._plan.slices):
                    if part and part.returns_credit:
                        line = self._peers.line(message)
                        tag = _tag(self._plan.tasks[action.task], message)
                        posted[line, tag].append(self._peers.receive(line, one_byte(), _credit_tag(tag)))
        return posted

    def run(self, at_s: float, slowdowns: Slowdowns) -> None:
        self._origin_s = at_s
        self._slowdowns = slowdowns
        sleep(max(at_s - monotonic(), 0))
        self.start_s = monotonic()
        self.end_s = self.start_s
        with self._lock:
            self._advance(deque(i for i, action in enumerate(self._actions) if not action.after), at_s)
        self._finished.wait()

    def verify(self, exact: bool) -> None:
        for work in self._sending:
            work.wait()
        if exact:
            self._buffers.check()

    def status(self) -> tuple[bool, list[int]]:
        """Whether the rank is computing, and the ranks that it is waiting for."""
        computing = False
        waiting_for = set()
        for index in self._running.copy():
            action = self._actions[index]
            task = self._plan.tasks[action.task]
            computing |= isinstance(task, Compute) or action.wait_s > 0
            waiting_for |= {message.peer for message in action.receives}
            if action.meets:
                waiting_for |= set(action.meets) - {self._rank}
            if is_native(task):
                waiting_for |= set(task.groups.place[self._rank][0]) - {self._rank}
        return computing, sorted(waiting_for)

    def _await_line(self, line: deque[_Expected]) -> None:
        while line:
            index, message, part, work = line.popleft()
            work.wait()
            now_s = monotonic()
            tag = _tag(self._plan.tasks[self._actions[index].task], message)
            if part and part.returns_credit:
                self._send(self._peers.line(message), one_byte(), _credit_tag(tag))
            size_bytes = part.stop - part.start if part else message.size_bytes
            if part and part.stop < message.size_bytes:
                self._emit(Arrived(f"{message.flow_id}#{part.start}", message.peer, now_s, tag, size_bytes))
                continue
            self._report(message, Arrived(message.flow_id, message.peer, now_s, tag, size_bytes))
            self._delivered(message.flow_id, now_s)
            self.reactions_s.append(self._one_less(index, now_s))

    def _await_credits(self, connection: tuple[int, int], works: deque[Any]) -> None:
        while works:
            works.popleft().wait()
            self._slices.credit(connection)

    def _report(self, message: Message, event: Sent | Arrived) -> None:
        if not message.is_signal:
            self._emit(event)

    def _await_deadline(self, index: int, deadline_s: float) -> None:
        sleep(max(deadline_s - monotonic(), 0))
        self.compute_late_s += monotonic() - deadline_s
        self._one_less(index, deadline_s)

    def _await_native(self, index: int, work: Any) -> None:
        work.wait()
        now_s = monotonic()
        self._delivered(whole_id(self._actions[index].task, self._rank), now_s)
        self._one_less(index, now_s)

    def _delivered(self, flow_id: str, at_s: float) -> None:
        if flow_id in self._access.held:
            self._tell(Delivered(flow_id, at_s))

    def meet(self, task: int) -> None:
        self._one_less(self._meetings[task], monotonic())

    def release(self, go: Release) -> None:
        self._emit(Released(go.flow_id, monotonic()))
        with self._lock:
            self._outbox.release(go.flow_id)
        late_s = monotonic() - go.due_s
        self.releases_s.append(late_s)
        self.worst_reaction_s = max(self.worst_reaction_s, late_s)

    def _when_allowed(self, flow_id: str, connection: object, send: Callable[[], None]) -> None:
        if flow_id in self._access.held:
            self._outbox.hold(flow_id, connection, send)
            self._tell(Wanted(flow_id, monotonic()))
        else:
            send()

    def _send(self, line: PeerConnection, data: Bytes, tag: int) -> None:
        self._sending.append(self._peers.send(line, data, tag))

    def _start_native(self, index: int) -> None:
        task = self._actions[index].task
        call = self._buffers.values[task].call
        self._follow(index, self._peers.collective(task, call, self._buffers.of_task[task]))

    def _follow(self, index: int, work: Any) -> None:
        self._spawn(partial(self._await_native, index, work))

    def _one_less(self, index: int, since_s: float) -> float:
        with self._lock:
            self._awaited[index] -= 1
            # A message may arrive before its step has begun.
            ended = index in self._running and not self._awaited[index]
            return self._advance(deque(self._end(index) if ended else ()), since_s)

    def _advance(self, ready: deque[int], since_s: float) -> float:
        """Start every action that is ready. Returns the time since the event that made them ready."""
        while ready:
            index = ready.popleft()
            self._begin(index)
            if not self._awaited[index]:
                ready.extend(self._end(index))
        reaction_s = monotonic() - since_s
        self.worst_reaction_s = max(self.worst_reaction_s, reaction_s)
        if not self._left_in_task:
            self._finished.set()
        return reaction_s

    def _begin(self, index: int) -> None:
        action = self._actions[index]
        task = self._plan.tasks[action.task]
        self._running.add(index)
        if action.task not in self._task_start_s:
            self._task_start_s[action.task] = monotonic()
            if action.task in self._access.announced and self._rank < self._plan.ranks:
                self._tell(Reached(action.task, self._task_start_s[action.task]))
        if isinstance(task, Compute):
            self._awaited[index] = 1
            slowdowns = () if task.phase == IDLE else self._slowdowns
            since_s = self._origin_s if task.from_start else self._task_start_s[action.task]
            deadline_s = finish_s(since_s, task.duration_s, slowdowns)
            self._spawn(partial(self._await_deadline, index, deadline_s))
        elif action.meets:
            self._tell(Here(action.task, action.meets))
        elif action.wait_s:
            self._awaited[index] = 1
            since_s = monotonic() if action.task in self._meetings else self._task_start_s[action.task]
            self._spawn(partial(self._await_deadline, index, since_s + action.wait_s))
        elif is_native(task):
            self._awaited[index] = 1
            self._when_allowed(whole_id(action.task, self._rank), index, partial(self._start_native, index))
        tails: list[Callable[[], None]] = []
        for message in action.sends:
            self._begin_send(action.task, message, tails)
        for send_tail in tails:
            send_tail()

    def _begin_send(self, task: int, message: Message, tails: list[Callable[[], None]]) -> None:
        data = self._buffers.span_of(task, message)
        line = self._peers.line(message)
        tag = _tag(self._plan.tasks[task], message)
        slices = self._plan.slices.get(message.flow_id)
        if len(data) <= UNCOPIED_BYTES and not slices and message.flow_id not in self._access.held:
            self._report(message, Sent(message.flow_id, monotonic()))
            self._peers.send(line, data, tag).wait()  # until the kernel has the bytes, which is at once
            return
        if task not in self._buffers.unchanging:  # a later step may write here before gloo has passed it all on
            data = data.copy()
        self._report(message, Sent(message.flow_id, monotonic()))
        if slices:
            self._when_allowed(message.flow_id, (line, tag), partial(self._send_slices, line, data, tag, slices, tails))
        else:
            self._when_allowed(message.flow_id, (line, tag), partial(self._send, line, data, tag))

    def _send_slices(
        self, line: PeerConnection, data: Bytes, tag: int, slices: Sequence[Slice], tails: list[Callable[[], None]]
    ) -> None:
        for part in slices:
            send = partial(self._send, line, data[part.start : part.stop], tag)
            if part.is_tail:
                tails.append(send)
            else:
                self._slices.offer((line.peer, tag), part, send)

    def _end(self, index: int) -> list[int]:
        """Apply what the action received, and return the actions that can now begin."""
        action = self._actions[index]
        self._running.remove(index)
        for message in action.receives:
            self._buffers.apply(action.task, message)
        self._left_in_task[action.task] -= 1
        if not self._left_in_task[action.task]:
            del self._left_in_task[action.task]
            self.end_s = monotonic()
            if self._rank < self._plan.ranks:
                self._emit(Ran(action.task, self._task_start_s[action.task], self.end_s))
        for follower in self._followers[index]:
            self._unmet[follower] -= 1
        return [follower for follower in self._followers[index] if not self._unmet[follower]]
