"""Lets a script that was written for GPUs run on the processor: NCCL becomes gloo, and a CUDA device becomes the CPU.

`torch.cuda.is_available()` stays false, so a script that asks takes its own path for the CPU, and nothing changes.
On fake tensors, which stand for a GPU's, the script's own code is told that there is one.
"""

import sys
from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext
from functools import wraps
from pathlib import Path
from types import FrameType, SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import device_mesh
from torch.overrides import TorchFunctionMode

_NO_EFFECT = ("synchronize", "empty_cache", "reset_peak_memory_stats")
_NO_MEMORY = ("memory_allocated", "max_memory_allocated", "memory_reserved", "max_memory_reserved")
_PROPERTIES = SimpleNamespace(name="stand-in GPU", major=9, minor=0, total_memory=80 * 2**30, multi_processor_count=132)
_LIBRARIES = "-packages/"  # site-packages, or Debian's dist-packages
_PYTORCH = f"{Path(torch.__file__).parent}/"
_ASKS_ABOUT_BF16 = "is_torch_bf16_gpu_available"  # in transformers, whose Trainer would refuse bf16
Function = Callable[..., Any]


def is_called_from_pytorch(caller: FrameType) -> bool:
    return caller.f_code.co_filename.startswith(_PYTORCH)


def _cpu(device: object) -> object:
    """A bare number is a CUDA device too."""
    named = isinstance(device, str | torch.device) and str(device).partition(":")[0] == "cuda"
    return "cpu" if named or type(device) is int else device


def _changing(function: Function, position: int | None, name: str, change: Function) -> Function:
    """The function, with one argument changed if it is given."""

    @wraps(function)
    def call(*given: Any, **named: Any) -> Any:
        listed = (change(value) if at == position else value for at, value in enumerate(given))
        return function(*listed, **named | ({name: change(named[name])} if name in named else {}))

    return call


def _without(function: Function, position: int | None, name: str) -> Function:
    return _changing(function, position, name, lambda _: None)


class _CpuTensors(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.Tensor.to and len(args) > 1:
            args = (args[0], _cpu(args[1]), *args[2:])
        elif func is torch._C._nn._parse_to and args:  # a module's `to`
            args = (_cpu(args[0]), *args[1:])
        if kwargs and "device" in kwargs:
            kwargs = kwargs | {"device": _cpu(kwargs["device"])}
        return func(*args, **kwargs or {})


class CudaStandIn:
    """Until a script asks for NCCL or CUDA, its tensors' operations are left alone, since watching them takes time."""

    def __init__(self) -> None:
        self.in_use = False
        self._local_rank = 0
        self._local_ranks = 1

    def install(self, local_rank: int, local_ranks: int, on_fake_tensors: bool) -> None:
        self._local_rank = local_rank
        self._local_ranks = local_ranks
        for module in (dist, dist.distributed_c10d):
            for name, position in (("init_process_group", 0), ("new_group", 2)):
                on_gloo = _changing(getattr(module, name), position, "backend", self._backend)
                setattr(module, name, _without(on_gloo, None, "device_id"))
        anything: Any = torch
        anything.cuda.set_device = lambda _: self.begin()
        anything.Tensor.cuda = self._unmoved
        anything.Tensor.pin_memory = self._unmoved
        if on_fake_tensors:
            anything.nn.Module.cuda = self._unmoved
        mesh = _changing(device_mesh.init_device_mesh, 0, "device_type", self._device_type)
        device_mesh.init_device_mesh = mesh
        anything.distributed.init_device_mesh = mesh
        anything.cuda._exchange_device = lambda _: -1  # for `cuda.device`
        anything.cuda._maybe_exchange_device = anything.cuda._exchange_device
        anything.load = self._loading_to_the_cpu(torch.load)
        anything.autocast.__init__ = self._casting_on_the_cpu(torch.autocast.__init__)
        self._answer_the_script(torch.accelerator, self._accelerator_answers(), _LIBRARIES)
        self._answer_the_script(torch.cuda, self._cuda_answers(), _PYTORCH if on_fake_tensors else _LIBRARIES)
        if on_fake_tensors:
            self._answer_the_script(torch.cuda, {"is_available": True}, _LIBRARIES)

    def _accelerator_answers(self) -> dict[str, object]:
        return {
            **dict.fromkeys((*_NO_EFFECT, "set_device_index", "set_device_idx")),
            **dict.fromkeys(_NO_MEMORY, 0),
            **dict.fromkeys(("current_device_index", "current_device_idx"), self._local_rank),
            "is_available": True,
            "device_count": self._local_ranks,
            "current_accelerator": torch.device("cuda"),
            "device_index": nullcontext(),
        }

    def _cuda_answers(self) -> dict[str, object]:
        return {
            "get_device_name": _PROPERTIES.name,
            "get_device_properties": _PROPERTIES,
            "get_device_capability": (_PROPERTIES.major, _PROPERTIES.minor),
            "is_bf16_supported": True,
            "memory_stats": defaultdict(int),
            "mem_get_info": (_PROPERTIES.total_memory,) * 2,
        }

    def _answer_the_script(self, module: object, answers: dict[str, object], truth_for: str) -> None:
        """Code with `truth_for` in its path still gets the truth, or it would go on to call CUDA itself."""

        def answering(function: Function, answer: object) -> Function:
            @wraps(function, updated=())
            def call(*given: Any, **named: Any) -> Any:
                caller = sys._getframe(1).f_code
                if truth_for in caller.co_filename and caller.co_name != _ASKS_ABOUT_BF16:
                    return function(*given, **named)
                self.begin()
                return answer

            return call

        for name, answer in answers.items():
            setattr(module, name, answering(getattr(module, name), answer))

    def _loading_to_the_cpu(self, load: Function) -> Function:
        @wraps(load)
        def call(f: object, map_location: object = None, *more: Any, **named: Any) -> Any:
            return load(f, "meta" if str(map_location) == "meta" else "cpu", *more, **named)

        return call

    def _casting_on_the_cpu(self, initialise: Function) -> Function:
        """Without CUDA, PyTorch would turn its autocast off, and activations would travel at twice their size."""

        @wraps(initialise)
        def call(autocast: object, device_type: str, dtype: object = None, *more: Any, **named: Any) -> None:
            if device_type == "cuda":
                device_type = "cpu"
                dtype = dtype or torch.get_autocast_dtype("cuda")
            initialise(autocast, device_type, dtype, *more, **named)

        return call

    @property
    def _unmoved(self) -> Function:
        def move(tensor: torch.Tensor, *_: object, **__: object) -> torch.Tensor:
            self.begin()
            return tensor

        return move

    def _backend(self, name: object) -> object:
        if "nccl" not in str(name).lower():
            return name
        self.begin()
        return "gloo"

    def _device_type(self, name: object) -> object:
        if name == "cuda":
            self.begin()
        return _cpu(name)

    def begin(self) -> None:
        """From now on, in this thread."""
        if self.in_use:
            return
        self.in_use = True
        answers = dict.fromkeys(_NO_EFFECT) | dict.fromkeys(_NO_MEMORY, 0)
        for name, answer in (answers | {"device_count": self._local_ranks, "current_device": self._local_rank}).items():
            setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
        replicated: Any = torch.nn.parallel.DistributedDataParallel
        replicated.__init__ = _without(_without(replicated.__init__, 2, "device_ids"), 3, "output_device")
        dist.barrier = _without(dist.barrier, 2, "device_ids")
        _CpuTensors().__enter__()  # type: ignore[no-untyped-call]


STAND_IN = CudaStandIn()
