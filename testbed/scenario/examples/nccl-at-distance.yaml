# An all-reduce over 1,000 km, held back by NCCL's default buffers; the output says which variables fill the link
version: 1
fabric:
  kind: sites
  sites: 2
  site: {kind: rail, gpu: h100, servers: 1, gpus_per_server: 1, nic: {rate: 400 Gb/s, delay: 1 us}}
  long_haul: {distance: 1000 km, rate: 400 Gb/s}
nccl: default
workload: {kind: collective, op: all_reduce, size: 1 GiB}
iterations: 1
