# Training over Ultra Ethernet on two sites, whose NICs together have twice the long haul's rate
version: 1
fabric:
  kind: sites
  sites: 2
  site: {kind: rail, gpu: h100, servers: 4, gpus_per_server: 1, nic: {rate: 400 Gb/s, delay: 1 us}}
  long_haul: {distance: 100 km, rate: 800 Gb/s, buffer: 100 MB}
transport: uec
# This algorithm is ideal, as if NCCL were tuned. `algorithm: nccl` has its default buffers.
workload:
  kind: llm
  model: {model_type: llama, hidden_size: 2048, intermediate_size: 8192, num_hidden_layers: 4, num_attention_heads: 32, vocab_size: 8000}
  parallel: {dp: 8}
  algorithm: hierarchical
  chunks: 1
  buckets: 1
  overlap: false
warmup: 0
iterations: 1
