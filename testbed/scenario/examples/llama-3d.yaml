# Llama-3.1-8B on 8 H100s of a rail fabric, with tensor, pipeline and sharded data parallelism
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
  parallel: {dp: 2, tp: 2, pp: 2, sharded: true}
  micro_batches: 4
  buckets: 4
  train_tokens: 10B
iterations: 2
