# An MoE layer's dispatch and combine, as two all-to-alls over RoCE on a leaf-spine fabric
version: 1
fabric:
  kind: leaf-spine
  leaves: 4
  gpus_per_leaf: 4
  spines: 4
  nic: {rate: 400 Gb/s, delay: 1 us}
transport: {kind: roce, routing: ecmp}  # or spray, adaptive
workload:
  kind: steps
  steps:  # 8,192 tokens a rank, each to 2 experts, at 4,096 values of 2 bytes
    - {name: dispatch, op: all_to_all, size: 128 MiB, algorithm: direct}
    - {name: experts, compute: 2 ms}
    - {name: combine, op: all_to_all, size: 128 MiB, algorithm: direct}
iterations: 2
