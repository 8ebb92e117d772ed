# Two jobs and a background flow share the link between two sites
version: 1
fabric:
  kind: sites
  sites: 2
  site: {kind: rail, servers: 3, gpus_per_server: 1, nic: {rate: 400 Gb/s, delay: 1 us}}
  long_haul: {distance: 80 km, rate: 600 Gb/s}
jobs:
  - name: large
    ranks: [0, 3]
    workload: {kind: collective, op: all_reduce, size: 2 GB}
  - name: small
    ranks: [1, 4]
    repeat: 3
    workload: {kind: steps, steps: [{compute: 10 ms}, {op: all_reduce, size: 250 MB}]}
background:
  - {name: checkpoint, src: 2, dst: 5, rate: 100 Gb/s}
iterations: 2
