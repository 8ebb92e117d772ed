# An all-reduce on RailX: nine nodes of two chips, whose rows and columns each make a HyperX
fabric:
  kind: railx
  nodes: [3, 3]
  port: {rate: 400 Gb/s, delay: 500 ns}
  chips_per_node: 2
  node_link: {rate: 3200 Gb/s, delay: 10 ns}
workload: {kind: collective, op: all_reduce, size: 1 GiB, algorithm: multi-ring}
