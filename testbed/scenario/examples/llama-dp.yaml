# Llama-3.1-8B, data parallel on 8 H100s of a 400 Gb/s rail fabric
version: 1
fabric:
  kind: rail
  gpu: h100
  servers: 4
  gpus_per_server: 2
  nic: {rate: 400 Gb/s, delay: 1 us}
workload:
  kind: llm
  model: llama-3.1-8b
  parallel: {dp: 8}
  sequence: 4096
  zero: 1
  buckets: 4
iterations: 2
warmup: 1
