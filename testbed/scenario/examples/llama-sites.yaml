# The job of llama-3d on two sites 400 km apart, with a pipeline stage in each, under NCCL's default buffers
version: 1
fabric:
  kind: sites
  sites: 2
  site:
    kind: rail
    gpu: h100
    servers: 2
    gpus_per_server: 2
    nic: {rate: 400 Gb/s, delay: 1 us}
  long_haul: {distance: 400 km, transceiver: 400ZR+, wavelengths: 2}
workload:
  kind: llm
  model: llama-3.1-8b
  parallel: {dp: 2, tp: 2, pp: 2, sharded: true}
  micro_batches: 4
  buckets: 4
  train_tokens: 10B
nccl: default  # or tuned, for buffers that fill the long haul
iterations: 2
