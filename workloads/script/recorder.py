"""Records one rank's rehearsal: its work, its calls, and where it needs each call's result.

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
from stepwire.workloads.script.rehearsed import Issued, Work

_REMEMBERED = 256  # calls
_aten = torch.ops.aten
_READS_NO_DATA = {
    _aten.empty_like,
    _aten.zeros_like,
    _aten.ones_like,
    _aten.new_empty,
    _aten.new_zeros,
    _aten.new_empty_strided,
}


def _flops(op: Any, arguments: Any, named: Any, result: Any) -> int:
    """The FLOPs of a matrix product, a convolution or attention. Causal attention does half of the products."""
    if op is _aten._scaled_dot_product_flash_attention_for_cpu:
        query, key = arguments[:2]
        products = 2
        causal = arguments[4:5]
    elif op is _aten._scaled_dot_product_flash_attention_for_cpu_backward:
        query, key = arguments[1:3]
        products = 4
        causal = arguments[7:8]
    else:
        return int(flop_registry[op](*arguments, **named, out_val=result)) if op in flop_registry else 0
    return int(products * query.numel() * key.shape[-2] * (1 if any(causal) else 2))


def _extent(tensor: torch.Tensor) -> tuple[int, int]:
    if tensor.layout != torch.strided or not tensor.numel():
        return 0, 0
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size()


class RehearsalRecorder(TorchDispatchMode):
    """Sees tensor operations only inside its `with` block, which slows them.

    The worker reports calls and steps to it.
    """

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.seen: list[tuple[Work, Issued | Pending | int | str]] = []  # a call, the number of one awaited, or an end
        self._unawaited: dict[Pending, tuple[int, list[tuple[int, int]]]] = {}
        self._cpu_s = 0.0
        self._slept_s = 0.0
        self._flops = 0
        self._calls = 0
        self._depth = 0
        self._since_s = time.thread_time()

    @contextmanager
    def aside(self) -> Iterator[float]:
        """Exclude this block from the script's CPU time. Yields the script's CPU time since the last such block."""
        lately_s = 0.0 if self._depth else time.thread_time() - self._since_s
        self._cpu_s += lately_s
        self._depth += 1
        try:
            yield lately_s
        finally:
            self._depth -= 1
            self._since_s = time.thread_time()

    def _note(self, what: Issued | Pending | int | str, ago_s: float = 0.0) -> None:
        with self.aside():
            self.seen.append((Work(max(self._cpu_s - ago_s, 0), self._slept_s, self._flops), what))
            self._cpu_s = ago_s
            self._slept_s = 0.0
            self._flops = 0

    def ended(self, by: str) -> None:
        """Record the end of a step. Old calls that were never awaited are dropped, which frees their tensors."""
        self._note(by)
        old = self._calls - _REMEMBERED
        self._unawaited = {call: each for call, each in self._unawaited.items() if each[0] >= old or not call.done}

    def slept(self, time_s: float) -> None:
        self._slept_s += time_s

    def called(self, call: Pending) -> None:
        self._touched(tensors(call.arguments))
        self._note(call if call.from_anyone else call.issued())
        self._unawaited[call] = (self._calls, list(map(_extent, call.outputs)))
        self._calls += 1

    def awaited(self, call: Pending, ago_s: float = 0.0) -> None:
        if call in self._unawaited:
            self._note(self._unawaited.pop(call)[0], ago_s)

    def _touched(self, used: Iterable[torch.Tensor], ago_s: float = 0.0) -> None:
        """Record a wait for each finished call whose output these tensors overlap. The wait was `ago_s` ago."""
        if done := [(call, spans) for call, (_, spans) in self._unawaited.items() if call.done and spans]:
            extents = list(map(_extent, used))
            for call, spans in done:
                if any(start < b and a < stop for start, stop in extents for a, b in spans):
                    self.awaited(call, ago_s)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with self.aside() as lately_s:
            named = kwargs or {}
            op = getattr(func, "overloadpacket", None)
            if FakeTensor in types or torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE):
                return func(*args, **named)  # DTensor is working out a shape
            if any(kind is not torch.Tensor for kind in types):
                return NotImplemented  # it comes back as operations on plain tensors
            if "c10d" in func.namespace:
                result = func(*args, **named)
                self._touched(tensors(args if "wait_tensor" in str(func) else ()))
                return result
            if func.namespace == "aten" and not (func.is_view or op in _READS_NO_DATA):
                self._touched(tensors([*args, *named.values()]), lately_s)
        result = func(*args, **named)
        with self.aside():
            if not any(each.is_meta for each in tensors(result)):
                self._flops += _flops(op, args, named, result)
        return result
