# Under RoCE, a flow from rank 0 shares one link with an incast that it has no part in
version: 1
fabric:
  kind: leaf-spine
  leaves: 2
  gpus_per_leaf: 5
  spines: 1
  nic: {rate: 100 Gb/s, delay: 1 us}
  uplink: {rate: 200 Gb/s}
transport: {kind: roce, congestion_control: none, switch_buffer: 8 MiB}  # PFC alone; try dcqcn
workload:
  kind: flows
  flows:
    - {name: victim, src: 0, dst: 6, size: 120 MB}
    - {src: 1, dst: 5, size: 20 MB}
    - {src: 7, dst: 5, size: 20 MB}
    - {src: 8, dst: 5, size: 20 MB}
    - {src: 9, dst: 5, size: 20 MB}
