# Two groupings take turns on optical circuits, switched ahead of need
version: 1
fabric:
  kind: ocs
  servers: 4
  gpus_per_server: 1
  nic: {rate: 400 Gb/s, delay: 1 us}
  ocs: {ports_per_gpu: 2, switch_time: 25 ms, link_recovery: 0 ms, policy: provisioned}  # or static, on-demand, rotor
workload:
  kind: steps
  steps:
    - {op: all_reduce, size: 1 GB, groups: [[0, 1], [2, 3]]}
    - {compute: 10 ms}
    - {op: all_reduce, size: 1 GB, groups: [[0, 2], [1, 3]]}
    - {compute: 15 ms}
