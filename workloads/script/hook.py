"""Intercepts every collective that a script makes, from Python or from C++, before it starts.

The script gets a `Work` at once, as it would from gloo. The receiver of the call decides when gloo really starts it.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import _create_work_from_future  # type: ignore[attr-defined]
from torch.utils._python_dispatch import _disable_current_modes

from stepwire.workloads.plan.tasks import Op
from stepwire.workloads.script.rehearsed import Issued

# By kernel: its operation, and which argument is one rank's whole buffer, or with True only its own piece.
KERNELS: dict[str, tuple[Op, int, bool]] = {
    **dict.fromkeys(("allreduce_", "allreduce_coalesced_"), ("all_reduce", 0, False)),
    **dict.fromkeys(
        ("allgather_", "_allgather_base_", "allgather_coalesced_", "allgather_into_tensor_coalesced_"),
        ("all_gather", 0, False),
    ),
    **dict.fromkeys(
        ("reduce_scatter_", "_reduce_scatter_base_", "reduce_scatter_tensor_coalesced_"), ("reduce_scatter", 1, False)
    ),
    **dict.fromkeys(("alltoall_", "alltoall_base_"), ("all_to_all", 1, False)),
    **dict.fromkeys(("send", "recv_", "recv_any_source_"), ("send", 0, False)),
    "broadcast_": ("broadcast", 0, False),
    "reduce_": ("reduce", 0, False),
    "gather_": ("gather", 1, True),
    "scatter_": ("scatter", 0, True),
    "barrier": ("barrier", 0, False),
}
_Work: Any = dist.Work
_Key = torch._C.DispatchKey
_libraries: list[object] = []  # their kernels last only as long as they do


def tensors(value: object) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for each in value:
            yield from tensors(each)


class Pending:
    """A call that the script has made. `start` gives it to gloo, and `wait` passes its end on to the script."""

    def __init__(self, kernel: str, named: dict[str, Any], launch: Callable[[], Any]) -> None:
        group = dist.ProcessGroup.unbox(named["process_group"])
        self._kernel = kernel
        self._named = named
        self._launch = launch
        self._group = group.group_name
        self._ranks = dist.get_process_group_ranks(group)
        self._inference = torch.is_inference_mode_enabled()
        self._rank = self._ranks[group.rank()]
        self.op = KERNELS[kernel][0]
        self.done = False
        self.source: int = named.get("src", 0)
        self.from_anyone = kernel == "recv_any_source_"
        self.arguments = list(named.values())
        self.outputs = [] if kernel in ("send", "barrier") else list(tensors(self.arguments[0]))
        self._future: Any = torch.futures.Future()

    def issued(self) -> Issued:
        """Describe the call. A receive from any source can be described only once it has completed."""
        op, index, piece = KERNELS[self._kernel]
        ranks = self._ranks
        size = sum(each.numel() * each.element_size() for each in tensors(self.arguments[index]))
        size = 1 if op == "barrier" else max(size * (len(ranks) if piece else 1), 1)
        if op == "send":
            ends = (
                (self._rank, ranks[self._named["dst"]]) if self._kernel == "send" else (ranks[self.source], self._rank)
            )
            return Issued(op, ends, f"{self._group} {self._named['tag']}", size)
        root = self._named.get("root_rank", 0)
        return Issued(op, (*ranks[root:], *ranks[:root]), self._group, size)

    def start(self) -> "Pending":
        with torch.inference_mode(self._inference), torch.no_grad():
            result = self._launch()
        self._work = _Work.unbox(result[1] if isinstance(result, tuple) else result)
        return self

    def wait(self) -> None:
        with torch.inference_mode(self._inference), torch.no_grad():
            self._work.wait()
        if self.from_anyone:
            self.source = self._work._source_rank()
        self.done = True
        self._future.set_result(self.outputs)


def intercept(
    on_call: Callable[[Pending], None],
    on_wait: Callable[[Pending], None],
    aside: Callable[[], AbstractContextManager[object]] = nullcontext,
) -> None:
    """Install the hooks. `on_wait` is called for waits made from Python. Each call is intercepted inside `aside()`."""
    library: Any = torch.library.Library("c10d", "IMPL")  # type: ignore[no-untyped-call]
    _libraries.append(library)
    latest: list[Any] = []  # a Work keeps its identity only while Python holds it, so hold it until the script does
    pendings: WeakKeyDictionary[Any, Pending] = WeakKeyDictionary()

    def kernel(*arguments: Any) -> Any:
        with aside():
            return caught(*arguments)

    def caught(name: str, keys: Any, *arguments: Any) -> Any:
        op = getattr(torch.ops.c10d, name).default
        schema = op._schema
        launch = partial(op.redispatch, keys.remove(_Key.BackendSelect), *arguments)
        named = dict(zip((argument.name for argument in schema.arguments), arguments, strict=False))
        if not keys.has(_Key.CPU) or dist.ProcessGroup.unbox(named["process_group"]).size() == 1:
            return launch()
        pending = Pending(name, named, launch)
        work = _create_work_from_future(pending._future)
        pendings[work] = pending
        latest[:] = [work]
        on_call(pending)
        return (arguments[0], work.boxed()) if len(schema.returns) == 2 else work.boxed()

    # One key above gloo's own kernels, so that they are reached by a redispatch, which lets go of the GIL. Holding it
    # can deadlock: gloo's threads take the GIL to free a finished call's tensors while they hold its queue's lock.
    for name in KERNELS:
        library.impl(name, partial(kernel, name), "BackendSelect", with_keyset=True)

    def wait(work: Any, *arguments: Any, **named: Any) -> Any:
        if work not in pendings:
            return real_wait(work, *arguments, **named)
        result = real_wait(work)
        on_wait(pendings[work])
        return result

    def source_rank(work: Any) -> Any:
        return pendings[work].source if work in pendings else real_source_rank(work)

    real_wait = _Work.wait
    real_source_rank = _Work._source_rank
    _Work.wait = wait
    _Work._source_rank = source_rank
    _hide_callbacks()


def _hide_callbacks() -> None:
    """A future's callback runs on another thread, where no recorder sees it, unless the future has already ended.

    Which of the two happens is a race. So the recorder is kept from seeing it in both.
    """
    real_then = torch.Future.then

    def then(future: Any, callback: Callable[[Any], Any]) -> Any:
        def hidden(ended: Any) -> Any:
            with _disable_current_modes():
                return callback(ended)

        return real_then(future, hidden)

    torch.Future.then = then  # type: ignore[method-assign, assignment]
