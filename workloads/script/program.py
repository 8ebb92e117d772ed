"""Runs a script in this process as torchrun would, and says when each of its steps ends."""

import os
import random
import runpy
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from stepwire.workloads.runtime.protocol import ScriptError
from stepwire.workloads.script import marker

_HEAVY = {
    "optim": "torch._dynamo",
    "fsdp": "torch.distributed.fsdp",
    "tensor.parallel": "torch.distributed.tensor.parallel",
    "pipelining": "torch.distributed.pipelining",
}


@dataclass(frozen=True)
class Program:
    argv: tuple[str, ...]  # a file, or -m and a module; then its arguments
    folder: str
    server_of: tuple[int, ...]
    seed: int
    source: str  # of its main file, or a hint at what it uses

    def preload(self) -> None:
        """Import slow modules before the ranks are forked, so that the ranks share them."""
        for word, module in _HEAVY.items():
            if word in self.source:
                import_module(module)

    def enter(self, rank: int, interface: str, store_fd: int | None) -> None:
        """Set up this process as one rank.

        The ranks rendezvous through `store_fd`, an empty shared file. Without one, the other ranks are imagined.
        """
        import numpy as np
        import torch

        from stepwire.workloads.script.cuda_stand_in import STAND_IN

        servers = list(dict.fromkeys(self.server_of))
        local = [other for other, server in enumerate(self.server_of) if server == self.server_of[rank]]
        values = {
            **dict.fromkeys(("RANK", "ROLE_RANK"), rank),
            **dict.fromkeys(("WORLD_SIZE", "ROLE_WORLD_SIZE"), len(self.server_of)),
            "LOCAL_RANK": local.index(rank),
            "LOCAL_WORLD_SIZE": len(local),
            "GROUP_RANK": servers.index(self.server_of[rank]),
            "GROUP_WORLD_SIZE": len(servers),
            "MASTER_ADDR": "127.0.0.1" if interface == "lo" else "10.0.0.1",
            "MASTER_PORT": 29500,
            "TORCHELASTIC_RUN_ID": "stepwire",
            "TORCHELASTIC_RESTART_COUNT": 0,
            "TORCHELASTIC_MAX_RESTARTS": 0,
            "ACCELERATE_USE_CPU": "true",  # without it and a GPU, Hugging Face's Trainer forms no process group
            "STEPWIRE_REHEARSAL": int(interface == "lo"),
        }
        os.environ.update({key: str(value) for key, value in values.items()})
        os.chdir(self.folder)
        if store_fd is None:
            _use_fake_groups(rank, len(self.server_of))
        else:
            _use_file_rendezvous(f"/proc/self/fd/{store_fd}", rank, len(self.server_of), interface)
        STAND_IN.install(local.index(rank), len(local), on_fake_tensors=store_fd is None)
        if store_fd is None or ("nccl" in self.source and "is_available" not in self.source):
            STAND_IN.begin()
        for seed in (random.seed, np.random.seed, torch.manual_seed):  # so that it does the same twice
            seed((self.seed * len(self.server_of) + rank) % 2**32)

    def run(self, on_step: Callable[[bool, float | None], None]) -> None:
        """Run the script.

        `on_step` gets whether `stepwire.step` (rather than the optimizer) ended the step, and any loss.
        """
        from torch.optim.optimizer import register_optimizer_step_post_hook

        first: list[object] = []

        def stepped(optimizer: object, *_: object) -> None:
            first[:] = first or [optimizer]
            if optimizer is first[0]:
                on_step(False, None)

        register_optimizer_step_post_hook(stepped)
        marker.listeners.append(lambda loss: on_step(True, loss))
        by_name = self.argv[0] == "-m"
        sys.argv = list(self.argv[1:] if by_name else self.argv)
        sys.path.insert(0, self.folder if by_name else str(Path(self.argv[0]).parent))
        try:
            if by_name:
                runpy.run_module(self.argv[1], run_name="__main__", alter_sys=True)
            else:
                runpy.run_path(self.argv[0], run_name="__main__")
        except BaseException as error:
            if not (isinstance(error, SystemExit) and not error.code):
                raise ScriptError(_traceback(error)) from None


def _traceback(error: BaseException) -> str:
    """The traceback, starting at the script's own first frame."""
    frame = error.__traceback__
    while frame and frame.tb_frame.f_globals.get("__name__") in (__name__, "runpy", "pkgutil"):
        frame = frame.tb_next
    return "".join(traceback.format_exception(type(error), error, frame)).strip()


def _use_fake_groups(rank: int, ranks: int) -> None:
    import torch.distributed as dist
    from torch._C._distributed_c10d import HashStore

    def handler(_url: str, **_: Any) -> Any:
        yield HashStore(), rank, ranks

    def new_group(size: int, place: int, members: list[int], _backend: object, *more: Any, **named: Any) -> Any:
        return original(size, place, members, dist.Backend("fake"), *more, **named | {"backend_options": None})

    vars(dist).setdefault("set_timeout", lambda *_, **__: None)  # from later PyTorch; nothing times out here
    import_module("torch.testing._internal.distributed.fake_pg")
    c10d = vars(dist.distributed_c10d)
    original = c10d["_new_process_group_helper"]
    c10d["_new_process_group_helper"] = new_group
    sys.modules["torch.distributed.rendezvous"]._rendezvous_handlers.update(env=handler, tcp=handler, file=handler)


def _use_file_rendezvous(path: str, rank: int, ranks: int, interface: str) -> None:
    import torch.distributed as dist
    from torch._C._distributed_c10d import FileStore, PrefixStore

    from stepwire.workloads.runtime.peers import NEVER

    def handler(_url: str, **_: Any) -> Any:
        store = FileStore(path)
        store.set_timeout(NEVER)
        yield PrefixStore(str(next(meetings)), store), rank, ranks

    def new_group(*given: Any, **named: Any) -> Any:
        os.environ["GLOO_SOCKET_IFNAME"] = interface  # whatever the script set names no port here
        # In stretched time the script's own time-outs mean nothing. The run decides when it is stuck.
        return original(*given, **named | ({} if interface == "lo" else {"timeout": NEVER}))

    meetings = iter(range(2**31))
    c10d = vars(dist.distributed_c10d)
    original = c10d["_new_process_group_helper"]
    c10d["_new_process_group_helper"] = new_group
    sys.modules["torch.distributed.rendezvous"]._rendezvous_handlers.update(env=handler, tcp=handler, file=handler)
