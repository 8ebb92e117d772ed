"""The `train` workload's program. Its one argument is its settings, as JSON."""

import json
import sys
from types import SimpleNamespace

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

from stepwire.workloads.kinds.training import hadamard
from stepwire.workloads.kinds.training.diloco import Fragment
from stepwire.workloads.kinds.training.model import batch, loss_of, transformer
from stepwire.workloads.script import marker


def _wrapped(layers: nn.Sequential, settings: SimpleNamespace) -> nn.Module:
    if settings.strategy == "ddp":
        model = DistributedDataParallel(layers)
        if settings.hadamard:
            model.register_comm_hook(None, hadamard.all_reduce_hook)
        return model
    if settings.strategy == "fsdp":
        for module in (*layers[1:-1], layers):  # type: ignore[misc]
            fully_shard(module)
        return layers
    islands = [
        [rank for rank, its in enumerate(settings.islands) if its == each] for each in sorted(set(settings.islands))
    ]
    own, _ = dist.new_subgroups_by_enumeration(islands)  # type: ignore[no-untyped-call]
    return DistributedDataParallel(layers, process_group=own)


def main(settings: SimpleNamespace) -> None:
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    ranks = dist.get_world_size()
    layers = transformer(settings.layers, settings.width, settings.seed)
    model = _wrapped(layers, settings)
    streaming = settings.strategy == "streaming-diloco"
    optimizer = torch.optim.AdamW(model.parameters(), lr=settings.learning_rate)
    count = settings.fragments if settings.strategy.endswith("diloco") else 0
    fragments = [Fragment(list(layers)[first::count]) for first in range(count)]
    for step in range(settings.steps):
        # Periods count from the end of warm-up, and the fragments' syncs are spread evenly over one.
        place = (step - settings.warmup + 1) % settings.sync_every if step >= settings.warmup else None
        due = [fragment for n, fragment in enumerate(fragments) if place == n * settings.sync_every // count]
        if streaming:
            for fragment in due:
                fragment.send()
        loss = loss_of(
            model, batch(step, ranks * settings.micro_batch, settings.sequence, settings.seed).chunk(ranks)[rank]
        )
        optimizer.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        for fragment in due:
            if not streaming:
                fragment.send()
            fragment.receive(overlapped=streaming)
        marker.step(loss)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(SimpleNamespace(**json.loads(sys.argv[1])))
