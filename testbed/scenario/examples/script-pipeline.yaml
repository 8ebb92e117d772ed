# An unchanged script that uses PyTorch's pipelining, with its compute as measured on this machine
version: 1
fabric: {kind: rail, servers: 4, gpus_per_server: 1, nic: {rate: 10 Gb/s, delay: 10 us}}
workload: {kind: script, command: ["bundled:pipeline.py", --steps, "4"]}
