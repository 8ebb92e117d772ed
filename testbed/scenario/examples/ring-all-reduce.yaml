# A 1 GiB ring all-reduce on 8 GPUs of a rail-only fabric
version: 1
fabric:
  kind: rail
  servers: 4
  gpus_per_server: 2
  scale_up: {rate: 3600 Gb/s, delay: 500 ns}
  nic: {rate: 400 Gb/s, delay: 1 us}
workload: {kind: collective, op: all_reduce, size: 1 GiB, algorithm: ring}
iterations: 3
warmup: 1
