"""Sees each of a rank's operators, runs it on fake tensors, and queues its cost."""

from contextlib import suppress
from typing import Any

import torch
from torch._library.custom_ops import OPDEFS
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._python_dispatch import TorchDispatchMode

from stepwire.workloads.fake.collectives import Collectives
from stepwire.workloads.fake.costs import Costs, has_a_kernel, is_fusable, read_by
from stepwire.workloads.fake.fusion import Fusion
from stepwire.workloads.fake.gpu_paths import take_gpu_paths
from stepwire.workloads.fake.mailbox import Mailbox
from stepwire.workloads.fake.memory import MemoryWatch
from stepwire.workloads.fake.streams import Queues
from stepwire.workloads.fake.values import Values, is_fake
from stepwire.workloads.script.hook import tensors
from stepwire.workloads.transformer.kernel_work import KernelWork

_FAKE_MODE = torch._C._TorchDispatchModeKey.FAKE
_FUNCTIONAL = ("_c10d_functional", "_dtensor")
_PYTORCHS_OWN = ("aten", "prim", "prims", "profiler", "fsdp", "higher_order")
_READS_A_VALUE = torch.ops.aten._local_scalar_dense.default


def _written(func: Any, args: Any, named: Any, result: Any) -> list[torch.Tensor]:
    """Its results, or the arguments that it changes if it has none."""
    if result is not None:
        return list(tensors(result))
    given = dict(zip((argument.name for argument in func._schema.arguments), args, strict=False)) | named
    changed = (argument.name for argument in func._schema.arguments if argument.is_write)
    return list(tensors([given.get(name) for name in changed]))


class FakeRecorder(TorchDispatchMode):
    def __init__(self, mailbox: Mailbox) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.queues = Queues()
        self.values = Values()
        self.memory = MemoryWatch()
        self.fusion = Fusion()
        self.opaque: dict[str, None] = {}  # custom operators whose insides cannot be seen
        self._costs = Costs()
        self._collectives = Collectives(self.queues, self.values, mailbox)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Nothing is compiled here, and guarding against that would slow every operator."""
        return False

    def install(self) -> None:
        for part in (self.queues, self.values, self.memory, self.fusion, self._collectives):
            part.install()
        take_gpu_paths(self._costs, self.values)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        named = kwargs or {}
        if torch._C._get_dispatch_mode(_FAKE_MODE):  # DTensor is working out a shape
            return func(*args, **named)
        if any(kind not in (torch.Tensor, torch.nn.Parameter, FakeTensor) for kind in types):
            return NotImplemented  # it comes back as operations on plain tensors
        if func.namespace == "c10d" or func.namespace in _FUNCTIONAL:
            return self._communicate(func, args, named)
        if func.namespace not in _PYTORCHS_OWN and (inside := self._follow_inside(func, args, named)):
            return inside[0]
        inputs = list(tensors([*args, *named.values()]))
        result = self.values.run(func, args, named, inputs)
        if not func.is_view and func.namespace != "prim":
            written = _written(func, args, named, result)
            self._note_memory(written)
            if has_a_kernel(func):
                self._charge(func, args, named, result, inputs, written)
        return result

    def _follow_inside(self, func: Any, args: Any, named: Any) -> tuple[Any] | None:
        """A custom operator's Python body may have matmuls and collectives. Returns its result, if it could be run."""
        name = func._schema.name
        if name in OPDEFS and name not in self.opaque:
            with suppress(Exception), self, torch.no_grad():
                return (OPDEFS[name]._init_fn(*args, **named),)
        self.opaque[name] = None
        return None

    def _note_memory(self, made: list[torch.Tensor]) -> None:
        for each in made:
            if is_fake(each):
                self.memory.note(each)

    def _communicate(self, func: Any, args: Any, named: Any) -> Any:
        self.fusion.end_run()
        if late_bytes := self.fusion.late_writes(list(tensors(args))):
            self.queues.compute(KernelWork(memory_bytes=late_bytes))
        if func.namespace == "c10d":
            return self._collectives.c10d(func, args, named)
        result = self._collectives.functional(func, args, named)
        self._note_memory(list(tensors(result)))
        return result

    def _charge(
        self, func: Any, args: Any, named: Any, result: Any, inputs: list[torch.Tensor], written: list[torch.Tensor]
    ) -> None:
        """Operators on real tensors alone are taken to run on the host."""
        self._collectives.touched(inputs)
        if not any(map(is_fake, (*inputs, *written))):
            return
        if func is _READS_A_VALUE:
            self.queues.current.synchronize()
        elif self.fusion.is_compiled and is_fusable(func):
            self.queues.compute(self.fusion.fused(read_by(func, inputs, written), written))
        else:
            self.fusion.end_run()
            self.queues.compute(self._costs.of(func, args, named, result, inputs, written))
            if late_bytes := self.fusion.late_writes(inputs):
                self.queues.compute(KernelWork(memory_bytes=late_bytes))
