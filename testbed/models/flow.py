"""The flow-level model: the ranks' own programs, with messages as fluids that share links max-min fairly.

A sender's port takes messages in the order in which they are handed over, and a connection carries one at a time.
A message arrives one path delay after its last byte has left. In gloo's own collectives it first waits for the
receiver's "ready" notice, which queues at the receiver's port behind that rank's own data.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import count
from math import inf
from typing import Any

from stepwire.testbed.models.max_min import max_min_rates
from stepwire.testbed.models.paths import Path, Paths
from stepwire.workloads.algorithms.gloo import NOTICE_BYTES
from stepwire.workloads.plan import Compute, Plan
from stepwire.workloads.program import expand, followers, is_native

_SAME_MOMENT = 1 + 1e-12  # events this close together share one round of rate changes


@dataclass(eq=False, slots=True)
class ModelledFlow:
    flow_id: str
    task: int
    src: int
    dst: int
    number: int
    size_bytes: int
    path: Path
    inside_gloo: bool  # a segment of one of gloo's own collectives, which no rank can time
    send_action: int
    receive_action: int = -1
    start_s: float = 0.0
    handed_over_s: float = 0.0  # after any wait for a notice or a circuit
    end_s: float = 0.0
    missing: int = 1  # of the send call and, inside gloo, the notice
    left_bytes: float = 0.0
    rate: float = 0.0  # bytes a second
    updated_s: float = 0.0
    version: int = 0  # only the newest forecast of its end counts

    @property
    def fct_s(self) -> float:
        return self.end_s - self.start_s


@dataclass(frozen=True)
class Timeline:
    time_s: float
    flows: list[ModelledFlow]


class _Links:
    """The fluids: who is transmitting, and how fast."""

    def __init__(self, capacities: list[float]) -> None:
        self.capacities = capacities
        self._users: dict[int, dict[ModelledFlow, None]] = defaultdict(dict)  # dicts keep their order; sets do not
        self._changed: list[int] = []

    def add(self, flow: ModelledFlow) -> None:
        flow.left_bytes = flow.size_bytes
        for hop in flow.path.hops:
            self._users[hop][flow] = None
        self._changed += flow.path.hops

    def remove(self, flow: ModelledFlow) -> None:
        for hop in flow.path.hops:
            del self._users[hop][flow]
        self._changed += flow.path.hops

    def reshare(self, now_s: float) -> list[ModelledFlow]:
        """Set new rates wherever a change can be felt, and return the flows whose rates moved."""
        touched: dict[ModelledFlow, None] = {}
        seen = set()
        while self._changed:
            if (hop := self._changed.pop()) not in seen:
                seen.add(hop)
                for flow in self._users[hop]:
                    if flow not in touched:
                        touched[flow] = None
                        self._changed += flow.path.hops
        moved = []
        for flow, rate in zip(touched, max_min_rates([f.path.hops for f in touched], self.capacities), strict=True):
            if rate != flow.rate:
                flow.left_bytes = max(flow.left_bytes - flow.rate * (now_s - flow.updated_s), 0)
                flow.rate, flow.updated_s = rate, now_s
                moved.append(flow)
        return moved


class Simulation:
    def __init__(self, plan: Plan, paths: Paths) -> None:
        self._plan = plan
        self._links = _Links([paths.fabric.wire(hop).rate_bps / 8 for hop in paths.fabric.hops])
        self._programs = [expand(plan, rank, look_inside_gloo=True) for rank in range(plan.ranks)]
        self._followers = [followers(program) for program in self._programs]
        self._flows: dict[str, ModelledFlow] = {}
        for src, program in enumerate(self._programs):
            for index, action in enumerate(program):
                native = is_native(plan.tasks[action.task])
                for sent in action.sends:
                    path = paths.of(action.task, src, sent.peer, sent.number)
                    what = sent.flow_id, action.task, src, sent.peer, sent.number, sent.size_bytes
                    self._flows[sent.flow_id] = ModelledFlow(*what, path, native, index)
        for program in self._programs:
            for index, action in enumerate(program):
                for message in action.receives:
                    self._flows[message.flow_id].receive_action = index
        self._port_free_s: dict[int, float] = defaultdict(float)
        self._connections: dict[tuple[int, int, int], deque[ModelledFlow]] = defaultdict(deque)
        self._events: list[tuple[float, int, Callable[..., None], tuple[Any, ...]]] = []
        self._order = count()
        self._now_s = 0.0

    def run(self, starts_s: Sequence[float]) -> Timeline:
        """One more iteration, in which each rank starts after its own delay."""
        self._origin_s = self._now_s
        self._flows = {flow_id: copy(flow) for flow_id, flow in self._flows.items()} if self._now_s else self._flows
        for flow in self._flows.values():
            flow.missing, flow.rate = 1 + flow.inside_gloo, 0.0
        self._unmet = [[len(action.after) for action in program] for program in self._programs]
        # An action ends once it has begun, its sends have been let go and its receives have arrived.
        self._awaited = [[1 + len(a.sends) + len(a.receives) for a in program] for program in self._programs]
        self._actions_left = sum(map(len, self._programs))
        for rank, unmet in enumerate(self._unmet):
            for index in (i for i, waits in enumerate(unmet) if not waits):
                self._at(self._now_s + starts_s[rank], self._begin, rank, index)
        while self._actions_left:
            assert self._next_s() < inf, "the plan deadlocks"
            self._step()
            if self._next_s() > self._now_s * _SAME_MOMENT:
                for flow in self._links.reshare(self._now_s):
                    flow.version += 1
                    self._at(self._now_s + flow.left_bytes / flow.rate, self._transmitted, flow, flow.version)
        return Timeline(self._now_s - self._origin_s, list(self._flows.values()))

    def _next_s(self) -> float:
        return self._events[0][0] if self._events else inf

    def _step(self) -> None:
        self._now_s, _, handler, arguments = heappop(self._events)
        handler(*arguments)

    def _at(self, time_s: float, handler: Callable[..., None], *arguments: object) -> None:
        heappush(self._events, (time_s, next(self._order), handler, arguments))

    def _begin(self, rank: int, index: int) -> None:
        action = self._programs[rank][index]
        task = self._plan.tasks[action.task]
        for flow in (self._flows[message.flow_id] for message in action.receives if is_native(task)):
            port = flow.path.hops[-1] ^ 1
            self._take_turn(port, NOTICE_BYTES)
            self._at(self._port_free_s[port] + flow.path.delay_s, self._permit, flow)
        for flow in (self._flows[message.flow_id] for message in action.sends):
            flow.start_s = self._now_s - self._origin_s
            self._permit(flow)
        self._at(self._now_s + (task.duration_s if isinstance(task, Compute) else 0), self._one_less, rank, index)

    def _permit(self, flow: ModelledFlow) -> None:
        flow.missing -= 1
        if not flow.missing:
            self._hand_over(flow)
            self._one_less(flow.src, flow.send_action)

    def _hand_over(self, flow: ModelledFlow) -> None:
        flow.handed_over_s = self._now_s - self._origin_s
        self._at(self._take_turn(flow.path.hops[0], flow.size_bytes), self._enqueue, flow)

    def _take_turn(self, port: int, size_bytes: int) -> float:
        """Queue at a sender's port, and return when these bytes start to leave."""
        turn_s = max(self._now_s, self._port_free_s[port])
        self._port_free_s[port] = turn_s + size_bytes / self._links.capacities[port]
        return turn_s

    def _enqueue(self, flow: ModelledFlow) -> None:
        connection = self._connections[flow.src, flow.dst, flow.path.hops[0]]
        connection.append(flow)
        if len(connection) == 1:
            self._links.add(flow)

    def _transmitted(self, flow: ModelledFlow, version: int) -> None:
        if version == flow.version:
            self._links.remove(flow)
            connection = self._connections[flow.src, flow.dst, flow.path.hops[0]]
            connection.popleft()
            if connection:
                self._links.add(connection[0])
            self._at(self._now_s + flow.path.delay_s, self._arrive, flow)

    def _arrive(self, flow: ModelledFlow) -> None:
        flow.end_s = self._now_s - self._origin_s
        self._one_less(flow.dst, flow.receive_action)

    def _one_less(self, rank: int, index: int) -> None:
        self._awaited[rank][index] -= 1
        if not self._awaited[rank][index]:
            self._actions_left -= 1
            for follower in self._followers[rank][index]:
                self._unmet[rank][follower] -= 1
                if not self._unmet[rank][follower]:
                    self._at(self._now_s, self._begin, rank, follower)
