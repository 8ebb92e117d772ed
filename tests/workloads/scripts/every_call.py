"""Makes each of gloo's calls once an iteration, checks its values, and writes down what it was told."""

import json
import os
import sys
import time
from datetime import timedelta

import torch
import torch.distributed as dist

import stepwire

os.environ["GLOO_SOCKET_IFNAME"] = "ib0"
dist.init_process_group("gloo", timeout=timedelta(seconds=60))
rank, n = dist.get_rank(), dist.get_world_size()
pair = dist.new_group([0, 2])
print(json.dumps({key: os.environ[key] for key in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")}))
print(dist.get_backend(), sys.argv[1:])


def full(value, times=1):
    return torch.full((times * 5000,), float(value))


for step in range(3):
    time.sleep(0.02)
    dist.all_reduce(x := full(rank))
    assert x.eq(n * (n - 1) / 2).all()
    dist.broadcast(x := full(rank), 1)
    assert x.eq(1).all()
    dist.all_gather(parts := [full(-1) for _ in range(n)], full(rank))
    assert [part[0] for part in parts] == list(range(n))
    dist.reduce_scatter_single(x := full(0), full(1, n))
    assert x.eq(n).all()
    dist.all_to_all_single(x := full(0, n), full(rank, n))
    assert x[::5000].tolist() == list(range(n))
    dist.reduce(x := full(1), 2)
    assert rank != 2 or x.eq(n).all()
    dist.gather(full(rank), parts if rank == 3 else None, 3)
    dist.scatter(x, parts if rank == 3 else None, 3)
    assert x.eq(rank).all()
    sending = dist.isend(full(rank), (rank + 1) % n)
    assert dist.recv(x) == x[0] == (rank - 1) % n
    sending.wait(timedelta(seconds=60))
    if rank in (0, 2):
        dist.all_reduce(x, group=pair, async_op=True).get_future().wait()
        assert x.eq(4).all()
    dist.barrier()
    stepwire.step(10 * step + rank)
dist.barrier()
print("ended")
