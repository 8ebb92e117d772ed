"""One stage on each rank, under PyTorch's own 1F1B schedule. It runs under torchrun too."""

import argparse

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.pipelining import PipelineStage, Schedule1F1B

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=5)
parser.add_argument("--width", type=int, default=256)
parser.add_argument("--micro-batches", type=int, default=8)
options = parser.parse_args()

dist.init_process_group("gloo")
rank = dist.get_rank()
stages = dist.get_world_size()
width = options.width
torch.manual_seed(0)
inputs = torch.randn(32 * options.micro_batches, width)
torch.manual_seed(1 + rank)
layers = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
stage = PipelineStage(layers, rank, stages, torch.device("cpu"))
schedule = Schedule1F1B(stage, options.micro_batches, loss_fn=nn.functional.mse_loss)
optimizer = torch.optim.SGD(layers.parameters(), lr=0.1)

for step in range(options.steps):
    losses: list[torch.Tensor] = []
    optimizer.zero_grad()
    if rank == stages - 1:
        schedule.step(target=inputs, losses=losses)
        print(f"step {step}: loss {torch.stack(losses).mean().item():.6f}")
    elif rank == 0:
        schedule.step(inputs)
    else:
        schedule.step()
    optimizer.step()
dist.destroy_process_group()
