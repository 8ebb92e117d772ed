# Seven ranks send to one at the same moment
version: 1
fabric:
  kind: rail
  servers: 8
  gpus_per_server: 1
  nic: {rate: 400 Gb/s, delay: 1 us}
workload:
  kind: steps
  steps:
    - {op: send, src: 1, dst: 0, size: 64 MiB}
    - {op: send, src: 2, dst: 0, size: 64 MiB}
    - {op: send, src: 3, dst: 0, size: 64 MiB}
    - {op: send, src: 4, dst: 0, size: 64 MiB}
    - {op: send, src: 5, dst: 0, size: 64 MiB}
    - {op: send, src: 6, dst: 0, size: 64 MiB}
    - {op: send, src: 7, dst: 0, size: 64 MiB}
