"""The `train` workload's program. Its one argument is its settings, as JSON."""

import json
import sys
from types import SimpleNamespace

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

from stepwire.workloads.kinds.training.diloco import Fragment
from stepwire.workloads.kinds.training.model import batch, loss_of, transformer
from stepwire.workloads.script import marker


def _wrapped(layers: nn.Sequential, order: SimpleNamespace) -> nn.Module:
    if order.strategy == "ddp":
        return DistributedDataParallel(layers)
    if order.strategy == "fsdp":
        for module in (*layers[1:-1], layers):  # type: ignore[misc]
            fully_shard(module)
        return layers
    islands = [[rank for rank, its in enumerate(order.islands) if its == each] for each in sorted(set(order.islands))]
    own, _ = dist.new_subgroups_by_enumeration(islands)  # type: ignore[no-untyped-call]
    return DistributedDataParallel(layers, process_group=own)


def main(order: SimpleNamespace) -> None:
    dist.init_process_group("gloo")
    rank, ranks = dist.get_rank(), dist.get_world_size()
    layers = transformer(order.layers, order.width, order.seed)
    model, streaming = _wrapped(layers, order), order.strategy == "streaming-diloco"
    optimizer = torch.optim.AdamW(model.parameters(), lr=order.learning_rate)
    count = order.fragments * order.strategy.endswith("diloco")
    fragments = [Fragment(list(layers)[first::count]) for first in range(count)]
    for step in range(order.steps):
        # Periods count from the end of warm-up, and the fragments' syncs are spread evenly over one.
        place = (step - order.warmup + 1) % order.sync_every if step >= order.warmup else None
        due = [fragment for n, fragment in enumerate(fragments) if place == n * order.sync_every // count]
        for fragment in due * streaming:
            fragment.send()
        loss = loss_of(model, batch(step, ranks * order.micro_batch, order.sequence, order.seed).chunk(ranks)[rank])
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
