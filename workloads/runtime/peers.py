"""A rank's gloo process groups.

Each pair of ranks that exchange messages has a group of two, so connections grow with the plan and not with the
square of the rank count. gloo's own collectives get a group of all their members.
"""

from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np
import torch
from torch._C._distributed_c10d import PrefixStore, ProcessGroupGloo, Store

from stepwire.workloads.actions.expansion import Action, Message, is_native, whole_id
from stepwire.workloads.plan.schedule import Call
from stepwire.workloads.plan.tasks import Plan
from stepwire.workloads.runtime.protocol import CircuitAccess
from stepwire.workloads.runtime.values import Bytes

NEVER = timedelta(days=20)  # the supervisor decides when a run is stuck, and can say why
_Gloo: Any = ProcessGroupGloo


class PeerConnection(NamedTuple):
    """A connection to one peer."""

    plane: int  # which interface it is on
    peer: int
    lane: int


class _Store(Store):
    """A rendezvous store for gloo that needs no sockets, files or name look-ups."""

    def __init__(self, put: Callable[[str, bytes], None], get: Callable[[str], bytes]) -> None:
        super().__init__()
        self._put = put
        self._get = get

    def set(self, key: str, value: Any) -> None:
        self._put(key, value)

    def get(self, key: str) -> bytes:
        return self._get(key)

    def wait(self, *_: Any) -> None:
        """Do nothing, since `get` already waits for its key."""


class Peers:
    def __init__(
        self,
        rank: int,
        interfaces: Sequence[str],
        access: CircuitAccess,
        put: Callable[[str, bytes], None],
        get: Callable[[str], bytes],
    ) -> None:
        self._rank = rank
        self._store = _Store(put, get)
        self._devices = [_Gloo.create_device(interface=name) for name in interfaces]  # each serves all its groups
        self._by_packet = access.by_packet
        self._lanes = access.lanes
        self._pairs: dict[PeerConnection, Any] = {}
        self._groups: dict[int, Any] = {}  # by task

    def line(self, message: Message) -> PeerConnection:
        return PeerConnection(
            int(message.flow_id in self._by_packet), message.peer, self._lanes.get(message.flow_id, 0)
        )

    def connect(self, plan: Plan, actions: Sequence[Action]) -> None:
        """Connect to all peers. Every rank goes in the same order, so none can deadlock, and pairs go side by side."""
        me = self._rank
        lines = {self.line(message) for action in actions for message in action.sends + action.receives}
        for line in sorted(lines, key=lambda line: (line.plane, line.lane, me ^ line.peer)):
            pair = (min(me, line.peer), max(me, line.peer))
            self._pairs[line] = self._group(f"pair {pair} {line.lane}", pair, line.plane, threads=0)
        groups: dict[object, Any] = {}
        for index in dict.fromkeys(action.task for action in actions if is_native(plan.tasks[action.task])):
            task = plan.tasks[index]
            members = task.groups.place[me][0]
            plane = int(whole_id(index, me) in self._by_packet)
            key = (members, task.stream, plane)
            new = key not in groups
            if new:
                groups[key] = self._group(f"group {key}", members, plane, 1)
            self._groups[index] = groups[key]
            if new:  # a handshake offers a window of 64 kB at most; a byte each way opens it fully
                ranks = len(members)
                self.collective(index, Call("all_to_all", ranks, ranks), np.zeros(2 * ranks, np.uint8)).wait()

    def _group(self, name: str, members: tuple[int, ...], plane: int, threads: int) -> Any:
        options = _Gloo._Options()
        options._devices = [self._devices[plane]]
        options._threads = threads
        options._timeout = NEVER
        return _Gloo(PrefixStore(f"{name} {plane}", self._store), members.index(self._rank), len(members), options)

    def send(self, line: PeerConnection, data: Bytes, tag: int) -> Any:
        return self._pairs[line].send([torch.from_numpy(data)], int(line.peer > self._rank), tag)

    def receive(self, line: PeerConnection, data: Bytes, tag: int) -> Any:
        return self._pairs[line].recv([torch.from_numpy(data)], int(line.peer > self._rank), tag)

    def collective(self, task: int, call: Call, buffer: Bytes) -> Any:
        """Start one of gloo's own collectives on a working buffer."""
        group = self._groups[task]
        data = torch.from_numpy(buffer)
        mine = data[slice(*call.piece(group.rank()))]
        if call.op == "all_reduce":
            return group.allreduce([data])
        if call.op in ("broadcast", "send"):  # between two ranks, these are alike on the wire
            return group.broadcast(data, 0)
        if call.op == "barrier":
            return group.barrier()
        if call.op == "reduce":
            return group.reduce(data, 0)
        if call.op in ("gather", "scatter"):
            pieces = [] if group.rank() else list(data.chunk(call.ranks))
            return group.gather(pieces, mine.clone(), 0) if call.op == "gather" else group.scatter(mine, pieces, 0)
        if call.op == "all_gather":
            return group._allgather_base(data, mine.clone())
        if call.op == "reduce_scatter":
            return group._reduce_scatter_base(mine, data)
        return group.alltoall_base(data[call.size :], data[: call.size], [], [])
