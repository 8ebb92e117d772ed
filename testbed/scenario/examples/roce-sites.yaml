# Training over RoCE on two sites, where slower NICs at the second send pauses back across the distance
version: 1
fabric:
  kind: sites
  sites: 2
  each_site:
    - {kind: rail, gpu: h100, servers: 1, gpus_per_server: 1, nic: {rate: 400 Gb/s, delay: 1 us}}
    - {kind: rail, gpu: h100, servers: 1, gpus_per_server: 1, nic: {rate: 200 Gb/s, delay: 1 us}}
  long_haul: {distance: 80 km, rate: 400 Gb/s, buffer: 100 MB}
transport: {kind: roce, congestion_control: none}
# This algorithm is ideal, as if NCCL were tuned. `algorithm: nccl` has its default buffers.
workload:
  kind: llm
  model: {model_type: llama, hidden_size: 2048, intermediate_size: 8192, num_hidden_layers: 8, num_attention_heads: 32, vocab_size: 32000}
  parallel: {dp: 2}
  algorithm: ring
  buckets: 1
  overlap: false
iterations: 1
