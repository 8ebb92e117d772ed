"""Records a rank's calls, and where it waits for them. Nothing is sent.

A real tensor gets the result that it would if every rank had this one's values.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import _create_work_from_future  # type: ignore[attr-defined]

from stepwire.workloads.fake.mailbox import Mailbox
from stepwire.workloads.fake.streams import Queues
from stepwire.workloads.fake.values import Values, is_fake
from stepwire.workloads.plan.tasks import Op
from stepwire.workloads.script.hook import KERNELS, Pending, tensors
from stepwire.workloads.trace.timeline import RankCall

LIKE_THIS_RANK = "collectives on integers and single numbers give what they would if every rank had the same values"
_FUNCTIONAL: dict[str, Op] = {
    "all_reduce": "all_reduce",
    "all_gather_into_tensor": "all_gather",
    "reduce_scatter_tensor": "reduce_scatter",
    "all_to_all_single": "all_to_all",
    "shard_dim_alltoall": "all_to_all",
    "broadcast": "broadcast",
}
Tensors = Sequence[torch.Tensor]


def _bytes(some: Tensors) -> int:
    return sum(each.numel() * each.element_size() for each in some)


def _repeat_into(outputs: Tensors, source: torch.Tensor) -> None:
    for output in outputs:
        if source.numel() and not is_fake(output):
            places = torch.arange(output.numel()) % source.numel()
            output.detach().copy_(source.detach().flatten()[places].view(output.shape))


def _as_if_all_alike(op: str, inputs: Tensors, outputs: Tensors, group: Any, is_a_sum: bool) -> None:
    if not inputs or any(map(is_fake, inputs)):
        return
    if op == "all_reduce":
        for source, output in zip(inputs, outputs, strict=True):
            _repeat_into([output], source * group.size() if is_a_sum else source)
    elif op in ("all_gather", "gather"):
        _repeat_into(outputs, inputs[0])
    elif op in ("reduce_scatter", "all_to_all"):
        pieces = inputs if len(inputs) == group.size() else inputs[0].flatten().tensor_split(group.size())
        own = pieces[group.rank()]
        _repeat_into(outputs, own * group.size() if op == "reduce_scatter" and is_a_sum else own)


class Collectives:
    def __init__(self, queues: Queues, values: Values, mailbox: Mailbox) -> None:
        self._queues = queues
        self._values = values
        self._mailbox = mailbox
        self._by_work: WeakKeyDictionary[Any, Callable[[], None]] = WeakKeyDictionary()
        self._unawaited: WeakKeyDictionary[Any, int] = WeakKeyDictionary()  # by the storage of a call's output
        self._latest_work: Any = None  # a Work keeps its identity only while Python holds it

    def install(self) -> None:
        work_class: Any = dist.Work
        real_wait = work_class.wait

        def wait(work: Any, *given: Any, **named: Any) -> Any:
            if work in self._by_work:
                with torch.utils._python_dispatch._disable_current_modes():
                    self._by_work.pop(work)()
            return real_wait(work, *given, **named)

        work_class.wait = wait

    def _await(self, item: int) -> None:
        self._queues.wait(self._queues.current, frozenset([item]))

    def touched(self, used: Tensors) -> None:
        """Waits in C++, such as DDP's, cannot be seen. But a result is waited for before it is used."""
        if self._unawaited:
            for each in used:
                if (item := self._unawaited.pop(each.untyped_storage(), None)) is not None:
                    self._await(item)

    def _record(self, call: RankCall, group: Any, inputs: Tensors, outputs: Tensors) -> int:
        self.touched([*inputs, *outputs])
        item = self._queues.call(call._replace(description=group.group_desc))
        self._unawaited.update((each.untyped_storage(), item) for each in outputs)
        if call.op not in ("send", "broadcast", "barrier") and inputs and not any(map(is_fake, inputs)):
            self._values.stand_ins[LIKE_THIS_RANK] = None
        return item

    def _exchange_real_values(self, call: RankCall, buffers: Tensors) -> Callable[[], None] | None:
        """For a send or a broadcast. Returns what a receiver must do when it waits."""
        me = dist.get_rank()
        sender = call.members[0]
        receiver = call.members[1] if call.op == "send" else None
        is_real = not all(map(is_fake, buffers))
        if receiver is not None or (is_real and me != sender):
            self._mailbox.want(sender if me != sender else call.members[1])
        letter = self._mailbox.next_letter(f"{call.channel} {min(call.members)}", sender, receiver)
        if me == sender:
            self._mailbox.post(letter, buffers)
        return partial(self._mailbox.collect, letter, buffers) if me != sender and is_real else None

    def c10d(self, func: Any, args: Any, named: Any) -> Any:
        name = func.overloadpacket.__name__
        arguments = dict(zip((argument.name for argument in func._schema.arguments), args, strict=False)) | named
        if name == "recv_any_source_":
            raise NotImplementedError("on fake tensors, a receive must name its source")
        if name not in KERNELS:
            return None
        pending = Pending(name, arguments, lambda: None)
        issued = pending.issued()
        call = RankCall(issued.op, issued.members, issued.channel, issued.size_bytes)
        group = dist.ProcessGroup.unbox(arguments["process_group"])
        in_place = call.op in ("all_reduce", "broadcast", "reduce", "send", "barrier")
        inputs = list(tensors(args[0 if in_place else 1]))
        collect = self._exchange_real_values(call, inputs) if call.op in ("send", "broadcast") else None
        reduction = arguments.get("reduce_op")
        is_a_sum = reduction is not None and reduction.op() == dist.ReduceOp.SUM.value
        _as_if_all_alike(call.op, inputs, pending.outputs, group, is_a_sum)
        item = self._record(call, group, inputs, pending.outputs) if group.size() > 1 else None

        def wait() -> None:
            if collect:
                collect()
            if item is not None:
                for each in pending.outputs:
                    self._unawaited.pop(each.untyped_storage(), None)
                self._await(item)
            if call.op == "barrier":
                self._queues.synchronize()

        future: Any = torch.futures.Future()
        future.set_result(pending.outputs)
        work = self._latest_work = _create_work_from_future(future)
        if call.op == "broadcast" and collect:  # C++ may read it with no wait that can be seen
            collect()
            collect = None
        self._by_work[work] = wait
        return (args[0], work.boxed()) if len(func._schema.returns) == 2 else work.boxed()

    def functional(self, func: Any, args: Any, named: Any) -> Any:
        """DTensor's collectives, which return a tensor and are waited for by an operator."""
        name = func.overloadpacket.__name__
        inputs = list(tensors(args[0]))
        op = next((op for start, op in _FUNCTIONAL.items() if name.startswith(start)), None)
        if name == "wait_tensor":
            self.touched(inputs)
            return args[0]
        if name == "_wrap_tensor_autograd":  # its wrapper would wait at the first use, as `touched` does
            return torch.ops.aten.alias(args[0])
        if op is None:
            return func(*args, **named)
        arguments = dict(zip((argument.name for argument in func._schema.arguments), args, strict=False)) | named
        group = arguments["group_name"]
        group = vars(dist.distributed_c10d)["_resolve_process_group"](group) if isinstance(group, str) else group
        group = dist.ProcessGroup.unbox(group) if isinstance(group, torch.ScriptObject) else group
        result = self._values.shaped_like_the_result(func, args, named)
        outputs = list(tensors(result))
        _as_if_all_alike(
            "all_gather" if op == "broadcast" else op, inputs, outputs, group, "sum" in map(str, args[1:2])
        )
        if group.size() > 1:
            members = dist.get_process_group_ranks(group)
            size_bytes = max(_bytes(outputs if op == "all_gather" else inputs), 1)
            self._record(RankCall(op, tuple(members), group.group_name, size_bytes), group, inputs, outputs)
        return result
