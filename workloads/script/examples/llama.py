"""A plain Llama, trained on random tokens with FSDP2 or DDP, DTensor's tensor parallelism, and a pipeline.

It is written for GPUs and torchrun, and knows nothing of stepwire. By default it has the sizes of Llama-3.1-8B.
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn import functional

SIZES = {"layers": 32, "width": 4096, "ffn": 14336, "heads": 32, "kv_heads": 8, "vocabulary": 128256, "sequence": 4096}


class Block(nn.Module):
    def __init__(self, sizes: argparse.Namespace) -> None:
        super().__init__()
        self.head_width = sizes.width // sizes.heads
        self.attention_norm = nn.RMSNorm(sizes.width)
        self.query = nn.Linear(sizes.width, sizes.width, bias=False)
        self.key = nn.Linear(sizes.width, sizes.kv_heads * self.head_width, bias=False)
        self.value = nn.Linear(sizes.width, sizes.kv_heads * self.head_width, bias=False)
        self.output = nn.Linear(sizes.width, sizes.width, bias=False)
        self.feed_forward_norm = nn.RMSNorm(sizes.width)
        self.gate = nn.Linear(sizes.width, sizes.ffn, bias=False)
        self.up = nn.Linear(sizes.width, sizes.ffn, bias=False)
        self.down = nn.Linear(sizes.ffn, sizes.width, bias=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        normed = self.attention_norm(x)
        projections = self.query, self.key, self.value
        query, key, value = (each(normed).unflatten(-1, (-1, self.head_width)).transpose(1, 2) for each in projections)
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True, enable_gqa=True)
        x = x + self.output(attended.transpose(1, 2).flatten(2))
        normed = self.feed_forward_norm(x)
        result: torch.Tensor = x + self.down(functional.silu(self.gate(normed)) * self.up(normed))
        return result


def stage_of_the_model(sizes: argparse.Namespace, mesh: DeviceMesh) -> nn.Module:
    stage = mesh["pp"].get_local_rank()
    blocks = [Block(sizes) for _ in range(sizes.layers // sizes.pp)]
    first = [nn.Embedding(sizes.vocabulary, sizes.width)] if stage == 0 else []
    last = [nn.RMSNorm(sizes.width), nn.Linear(sizes.width, sizes.vocabulary, bias=False)]
    model = nn.Sequential(*first, *blocks, *(last if stage == sizes.pp - 1 else [])).cuda()
    if sizes.tp > 1:
        by_columns = {name: ColwiseParallel() for name in ("query", "key", "value", "gate", "up")}
        for block in blocks:
            parallelize_module(
                block, mesh["tp"], {**by_columns, "output": RowwiseParallel(), "down": RowwiseParallel()}
            )
    if sizes.ddp:
        return nn.parallel.DistributedDataParallel(model.bfloat16(), process_group=mesh["dp"].get_group())
    precision = MixedPrecisionPolicy(param_dtype=torch.bfloat16, reduce_dtype=torch.float32)
    for part in (*blocks, model):
        fully_shard(part, mesh=mesh["dp"], mp_policy=precision)
    return model


def loss_of(logits: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
    return functional.cross_entropy(logits.flatten(0, 1).float(), tokens.flatten())


def main() -> None:
    parser = argparse.ArgumentParser()
    for name, usual in (SIZES | {"tp": 1, "pp": 1, "micro_batches": 1, "steps": 4}).items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=int, default=usual)
    parser.add_argument("--ddp", action="store_true")
    sizes = parser.parse_args()
    dist.init_process_group("nccl")
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    shape = sizes.pp, dist.get_world_size() // (sizes.pp * sizes.tp), sizes.tp
    mesh = init_device_mesh("cuda", shape, mesh_dim_names=("pp", "dp", "tp"))
    model = stage_of_the_model(sizes, mesh)
    optimizer = torch.optim.AdamW(model.parameters(), foreach=False)
    stage = mesh["pp"].get_local_rank()
    if sizes.pp > 1:
        own = PipelineStage(model, stage, sizes.pp, next(model.parameters()).device, group=mesh["pp"].get_group())
        schedule = Schedule1F1B(own, sizes.micro_batches, loss_fn=loss_of)
    for _ in range(sizes.steps):
        tokens = torch.randint(sizes.vocabulary, (sizes.micro_batches, sizes.sequence), device="cuda")
        if sizes.pp > 1:
            schedule.step(*([tokens] if stage == 0 else []), target=tokens if stage == sizes.pp - 1 else None)
        else:
            for some in tokens.chunk(sizes.micro_batches):
                loss_of(model(some), some).backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        optimizer.zero_grad()


if __name__ == "__main__":
    main()
