# Llama-3.1-8B on 8 GPUs of a rail fabric, with tensor, pipeline and sharded data parallelism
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
  parallel: {dp: 2, tp: 2, pp: 2, sharded: true}
  micro_batches: 4
  train_tokens: 10B
iterations: 2
