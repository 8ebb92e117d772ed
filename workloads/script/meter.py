"""Watches one rank's rehearsal: its work, its calls, and where it needs each call's result.

Waits in C++, such as DDP's, cannot be seen. But a result is waited for before it is used, so the first operation
that touches it stands for the wait.
"""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch._subclasses import FakeTensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from stepwire.workloads.script.hook import Pending, tensors
from stepwire.workloads.script.trace import Work

_aten = torch.ops.aten
_BLIND = {
    _aten.empty_like,
    _aten.zeros_like,
    _aten.ones_like,
    _aten.new_empty,
    _aten.new_zeros,
    _aten.new_empty_strided,
}
Seen = tuple[Work, str, Pending | None]  # work, and then: "call", "wait", "marker", "optimizer" or "exit"


def _flops(op: Any, arguments: Any, named: Any, result: Any) -> int:
    """Of matrix products, convolutions and attention. Causal attention does half of the products."""
    if op is _aten._scaled_dot_product_flash_attention_for_cpu:
        (query, key), products, causal = arguments[:2], 2, arguments[4:5]
    elif op is _aten._scaled_dot_product_flash_attention_for_cpu_backward:
        (query, key), products, causal = arguments[1:3], 4, arguments[7:8]
    else:
        return int(flop_registry[op](*arguments, **named, out_val=result)) if op in flop_registry else 0
    return int(products * query.numel() * key.shape[-2] * (1 if any(causal) else 2))


def _extent(tensor: torch.Tensor) -> tuple[int, int]:
    if tensor.layout != torch.strided or not tensor.numel():
        return 0, 0
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size()


class Meter(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.seen: list[Seen] = []
        self._unawaited: dict[Pending, list[tuple[int, int]]] = {}
        self._cpu_s = self._slept_s = 0.0
        self._flops, self._since_s, self._depth = 0, time.thread_time(), 0

    @contextmanager
    def aside(self) -> Iterator[None]:
        """The time in this block is not the script's."""
        self._cpu_s += (time.thread_time() - self._since_s) * (not self._depth)
        self._depth += 1
        try:
            yield
        finally:
            self._depth, self._since_s = self._depth - 1, time.thread_time()

    def note(self, what: str, call: Pending | None = None) -> None:
        with self.aside():
            self.seen.append((Work(self._cpu_s, self._slept_s, self._flops), what, call))
            self._cpu_s, self._slept_s, self._flops = 0.0, 0.0, 0

    def slept(self, time_s: float) -> None:
        self._slept_s += time_s

    def called(self, call: Pending) -> None:
        with self.aside():
            self._touched(tensors(call.arguments))
            self.note("call", call)
            self._unawaited[call] = list(map(_extent, call.outputs))

    def awaited(self, call: Pending) -> None:
        if self._unawaited.pop(call, None) is not None:
            self.note("wait", call)

    def _touched(self, used: Iterable[torch.Tensor]) -> None:
        if done := [(call, spans) for call, spans in self._unawaited.items() if call.done and spans]:
            extents = list(map(_extent, used))
            for call, spans in done:
                if any(start < b and a < stop for start, stop in extents for a, b in spans):
                    self.awaited(call)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        named = kwargs or {}
        if FakeTensor in types or torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE):
            return func(*args, **named)  # DTensor is working out a shape
        if any(kind is not torch.Tensor for kind in types):
            return NotImplemented  # it comes back as operations on plain tensors
        op, waits = getattr(func, "overloadpacket", None), "wait_tensor" in str(func)
        with self.aside():
            if not (waits or getattr(func, "is_view", False) or op in _BLIND or func.namespace != "aten"):
                self._touched(tensors([*args, *named.values()]))
        result = func(*args, **named)
        with self.aside():
            if waits:
                self._touched(tensors(args))
            self._flops += _flops(op, args, named, result) * (not any(each.is_meta for each in tensors(result)))
        return result
