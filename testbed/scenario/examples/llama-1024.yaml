# Llama-3.1-70B on 1,024 H100s and a rail-optimised Clos, folded so that it can be emulated
fabric:
  kind: clos
  gpu: h100
  servers: 128
  gpus_per_server: 8
  radix: 64
  rail_optimised: true
  nic: {rate: 400 Gb/s, delay: 1 us}
workload:
  kind: llm
  model: llama-3.1-70b
  parallel: {tp: 8, pp: 4, dp: 32}
  global_batch: 512
  zero: 1
fold: true
iterations: 1
