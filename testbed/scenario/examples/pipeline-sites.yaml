# A zero-bubble pipeline of four stages across two sites 400 km apart, under tuned NCCL
version: 1
fabric:
  kind: sites
  sites: 2
  site: {kind: rail, gpu: h200, servers: 2, gpus_per_server: 1, nic: {rate: 400 Gb/s, delay: 1 us}}
  long_haul: {distance: 400 km, rate: 100 Gb/s}
workload:
  kind: llm
  model: llama-3.1-8b
  parallel: {pp: 4}
  micro_batches: 16
  schedule: zero-bubble
nccl: tuned
iterations: 1
