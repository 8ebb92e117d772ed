# An unchanged script that uses PyTorch's tensor parallelism, with its FLOPs charged to an H200
version: 1
fabric: {kind: rail, servers: 4, gpus_per_server: 1, nic: {rate: 400 Gb/s, delay: 1 us}}
workload: {kind: script, command: ["bundled:tensor_parallel.py", --steps, "4"], gpu: h200}
