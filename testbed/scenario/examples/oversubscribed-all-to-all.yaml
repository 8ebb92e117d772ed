# All-to-all across a 2:1 oversubscribed leaf-spine fabric with ECMP
version: 1
fabric:
  kind: leaf-spine
  leaves: 2
  gpus_per_leaf: 4
  spines: 2
  oversubscription: 2
  nic: {rate: 400 Gb/s, delay: 1 us}
workload: {kind: collective, op: all_to_all, size: 256 MiB, algorithm: direct}
seed: 0  # picks each connection's spine
