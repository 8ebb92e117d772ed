"""Stands in for `torch.compile`. The code runs as it is, and its elementwise operators are charged as fused.

A run of them, between two other kernels, is one launch. It reads each outside tensor once. What it makes is written to
memory only if something after the run reads it.
"""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import torch

from stepwire.workloads.fake.costs import size_of
from stepwire.workloads.transformer.kernel_work import KernelWork

_sequence_number: Callable[[], int] = torch._C._autograd._get_sequence_nr


class Fusion:
    def __init__(self) -> None:
        self.was_used = False
        self._depth = 0
        self._edges: list[int] = []  # where compiled stretches of autograd's nodes begin and end, in turn
        self._in_registers: WeakSet[Any] = WeakSet()  # the storages that the present run has read or made
        self._unwritten: WeakKeyDictionary[Any, int] = WeakKeyDictionary()  # each with its bytes
        self._is_running = False

    def install(self) -> None:
        vars(torch)["compile"] = self._compile

    def _compile(self, model: Any = None, *, disable: bool = False, **_: object) -> Any:
        if model is None:
            return partial(self._compile, disable=disable)
        if disable:
            return model
        if isinstance(model, torch.nn.Module):
            model.forward = self._compile(model.forward)
            vars(model)["_orig_mod"] = model
            return model

        @wraps(model)
        def compiled(*given: Any, **named: Any) -> Any:
            self._cross(1)
            try:
                return model(*given, **named)
            finally:
                self._cross(-1)

        return compiled

    def _cross(self, inwards: int) -> None:
        if min(self._depth, self._depth + inwards) == 0:
            self._edges.append(_sequence_number())
            self.end_run()
        self._depth += inwards

    @property
    def is_compiled(self) -> bool:
        """Whether the present operator is in compiled code, or in the backward pass of some."""
        if self._depth or not self._edges:
            return self._depth > 0
        node = torch._C._current_autograd_node()
        return node is not None and bisect_right(self._edges, node._sequence_nr()) % 2 == 1

    def end_run(self) -> None:
        if self._is_running:
            self._is_running = False
            self._in_registers.clear()

    def late_writes(self, read: Sequence[torch.Tensor]) -> int:
        """The bytes that earlier runs turn out to have written, now that these are read."""
        if not self._unwritten:
            return 0
        storages = (each.untyped_storage() for each in read)
        return sum(self._unwritten.pop(each, 0) for each in storages if each not in self._in_registers)

    def fused(self, read: Sequence[torch.Tensor], written: Sequence[torch.Tensor]) -> KernelWork:
        outside = [each for each in read if each.untyped_storage() not in self._in_registers]
        work = KernelWork(memory_bytes=self.late_writes(read) + size_of(outside), launches=int(not self._is_running))
        self._is_running = True
        self.was_used = True
        self._in_registers.update(each.untyped_storage() for each in (*read, *written))
        for each in written:
            self._unwritten[each.untyped_storage()] = size_of([each])
        return work
