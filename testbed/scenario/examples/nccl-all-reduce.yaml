# nccl-tests' all-reduce of 1 GiB on two servers of 8 H100s
version: 1
fabric:
  kind: rail
  gpu: h100
  servers: 2
  gpus_per_server: 8
  nic: {rate: 400 Gb/s, delay: 1 us}
workload: {kind: collective, op: all_reduce, size: 1 GiB}
iterations: 2
