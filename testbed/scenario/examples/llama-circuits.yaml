# The job of llama-3d on rails of optical circuit switches, which take 25 ms to switch
version: 1
fabric:
  kind: ocs
  gpu: h100
  servers: 4
  gpus_per_server: 2
  nic: {rate: 400 Gb/s, delay: 1 us}
  ocs: {ports_per_gpu: 2, switch_time: 25 ms, policy: on-demand}
workload:
  kind: llm
  model: llama-3.1-8b
  parallel: {dp: 2, tp: 2, pp: 2, sharded: true}
  micro_batches: 4
  buckets: 4
  train_tokens: 10B
iterations: 2
