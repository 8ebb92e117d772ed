"""A rank's gloo process groups.

Each pair of ranks that exchange messages has a group of two, so connections grow with the plan and not with the
square of the rank count. gloo's own collectives get a group of all their members.
"""

from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import numpy as np
import torch
from torch._C._distributed_c10d import PrefixStore, ProcessGroupGloo, Store

from stepwire.workloads.algorithms.schedule import Call
from stepwire.workloads.plan import Plan
from stepwire.workloads.program import Action, is_native
from stepwire.workloads.runtime.values import Bytes

_NEVER = timedelta(days=20)  # the crew decides when a run is stuck, and can say why
_Gloo: Any = ProcessGroupGloo


class _Store(Store):
    """gloo's rendezvous, with no sockets, files or name look-ups of its own."""

    def __init__(self, put: Callable[[str, bytes], None], get: Callable[[str], bytes]) -> None:
        super().__init__()
        self._put, self._get = put, get

    def set(self, key: str, value: Any) -> None:
        self._put(key, value)

    def get(self, key: str) -> bytes:
        return self._get(key)

    def wait(self, *_: Any) -> None:
        """`get` waits."""


class Peers:
    def __init__(
        self, rank: int, interface: str, put: Callable[[str, bytes], None], get: Callable[[str], bytes]
    ) -> None:
        self._rank = rank
        self._store = _Store(put, get)
        self._device = _Gloo.create_device(interface=interface)  # one thread serves all groups
        self._pairs: dict[int, Any] = {}
        self._groups: dict[tuple[tuple[int, ...], int], Any] = {}

    def connect(self, plan: Plan, actions: Sequence[Action]) -> None:
        """All ranks connect in one order, so none can wait for another in a circle."""
        me = self._rank
        peers = {message.peer for action in actions for message in action.sends + action.receives}
        for peer in sorted(peers, key=lambda peer: me ^ peer):  # pairs with the same key connect side by side
            pair = (min(me, peer), max(me, peer))
            self._pairs[peer] = self._group(f"pair {pair}", pair, threads=0)
        for index in dict.fromkeys(action.task for action in actions):
            task = plan.tasks[index]
            key = (task.groups.place[me][0], task.stream)
            if is_native(task) and key not in self._groups:
                self._groups[key] = self._group(f"group {key}", key[0], threads=1)
                # A handshake offers a window of 64 kB at most. A byte each way opens it fully.
                ranks = len(key[0])
                self.collective(*key, Call("all_to_all", ranks, ranks), np.zeros(2 * ranks, np.uint8)).wait()

    def _group(self, name: str, members: tuple[int, ...], threads: int) -> Any:
        options = _Gloo._Options()
        options._devices, options._threads, options._timeout = [self._device], threads, _NEVER
        return _Gloo(PrefixStore(name, self._store), members.index(self._rank), len(members), options)

    def send(self, peer: int, data: Bytes, tag: int) -> Any:
        return self._pairs[peer].send([torch.from_numpy(data)], int(peer > self._rank), tag)

    def receive(self, peer: int, data: Bytes, tag: int) -> Any:
        return self._pairs[peer].recv([torch.from_numpy(data)], int(peer > self._rank), tag)

    def collective(self, members: tuple[int, ...], stream: int, call: Call, buffer: Bytes) -> Any:
        """Start one of gloo's own collectives on a working buffer."""
        group, data = self._groups[members, stream], torch.from_numpy(buffer)
        mine = data[slice(*call.piece(members.index(self._rank)))]
        if call.op == "all_reduce":
            return group.allreduce([data])
        if call.op == "broadcast":
            return group.broadcast(data, 0)
        if call.op == "all_gather":
            return group._allgather_base(data, mine.clone())
        if call.op == "reduce_scatter":
            return group._reduce_scatter_base(mine, data)
        return group.alltoall_base(data[call.size :], data[: call.size], [], [])
