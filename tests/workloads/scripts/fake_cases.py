"""Does on fake tensors what scripts do with values, streams and custom operators. Its argument picks a case."""

import sys

import torch
import torch.distributed as dist
from torch._subclasses.fake_tensor import FakeTensorMode

SIZE = 16384
dist.init_process_group("nccl")
ranks = dist.get_world_size()
assert torch.cuda.is_available()


@torch.library.custom_op("cases::gathered", mutates_args=())
def gathered(part: torch.Tensor) -> torch.Tensor:
    whole = part.new_empty(ranks * len(part))
    dist.all_gather_into_tensor(whole, part)
    return whole


def overlap():
    """Two matmuls of 2 x SIZE^3 FLOPs, beside and after an all-reduce of 1 GiB."""
    with FakeTensorMode():
        matrix = torch.empty(SIZE, SIZE, dtype=torch.bfloat16, device="cuda")
        gradient = torch.empty(SIZE, SIZE, device="cuda")
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        dist.all_reduce(gradient)
    product = matrix @ matrix
    torch.cuda.current_stream().wait_stream(side)
    return product @ matrix


def values():
    scores = torch.randn(4096, ranks, device="cuda")
    counts = torch.bincount(scores.topk(2).indices.flatten())
    arriving = torch.empty_like(counts)
    dist.all_to_all_single(arriving, counts)
    tokens = torch.empty(2 * 4096, 1000, device="cuda")
    dist.all_to_all_single(torch.empty(int(arriving.sum()), 1000), tokens, arriving.tolist(), counts.tolist())
    loss = gathered(scores[0]).sum()
    assert torch.isfinite(scores).all() and not torch.isnan(loss) and f"{loss:.1f}" == "1.0"
    names = [None] * ranks
    dist.all_gather_object(names, "same")
    assert names == ["same"] * ranks
    torch.nn.init.trunc_normal_(scores, std=0.02, a=-0.06, b=0.06)


def fused():
    """Eager, this reads and writes three times. Fused, it reads once and writes once."""
    hidden = torch.empty(SIZE, SIZE, device="cuda")
    dist.all_reduce(torch.compile(lambda x: (x * 2).sin() + 1)(hidden))


def fails():
    return torch.randn(100, device="cuda").unique()


{"overlap": overlap, "values": values, "fused": fused, "fails": fails}[sys.argv[1]]()
