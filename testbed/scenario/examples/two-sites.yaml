# A hierarchical all-reduce between two sites, 400 km apart on two 400ZR+ wavelengths
version: 1
fabric:
  kind: sites
  sites: 2
  site: {kind: rail, servers: 2, gpus_per_server: 1, nic: {rate: 400 Gb/s, delay: 1 us}}
  long_haul: {distance: 400 km, transceiver: 400ZR+, wavelengths: 2}
# This algorithm is ideal, as if NCCL were tuned. `algorithm: nccl` has its default buffers.
workload: {kind: collective, op: all_reduce, size: 1 GiB, algorithm: hierarchical, chunks: 4}
