# An unchanged script on fake tensors: Llama-3.1-8B with FSDP2 and tensor parallelism, on 64 H100s
version: 1
fabric: {kind: rail, gpu: h100, servers: 8, gpus_per_server: 8, nic: {rate: 400 Gb/s, delay: 1 us}}
workload: {kind: script, command: ["bundled:llama.py", --tp, "4"], tensors: fake}
fold: true
iterations: 1
