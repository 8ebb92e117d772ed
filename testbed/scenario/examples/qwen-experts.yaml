# Qwen3-30B-A3B on 64 H100s: its experts span four servers, and DeepEP dispatches tokens over optical circuits
version: 1
fabric:
  kind: ocs
  gpu: h100
  servers: 8
  gpus_per_server: 8
  nic: {rate: 400 Gb/s, delay: 1 us}
  ocs: {switch_time: 100 us, policy: provisioned}
workload:
  kind: llm
  model: qwen3-30b-a3b
  parallel: {ep: 32}
  zero: 1
  dispatch: deepep
  dispatch_dtype: fp8
fold: true
iterations: 1
