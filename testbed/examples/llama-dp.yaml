# Llama-3.1-8B, data parallel on 8 GPUs of a 400 Gb/s rail fabric
version: 1
fabric:
  kind: rail
  servers: 4
  gpus_per_server: 2
  scale_up: {rate: 3600 Gb/s, delay: 500 ns}
  nic: {rate: 400 Gb/s, delay: 1 us}
workload:
  kind: llm
  model: llama-3.1-8b
  gpu: h200
  parallel: {dp: 8}
  sequence: 4096
  buckets: 8
iterations: 2
warmup: 1
