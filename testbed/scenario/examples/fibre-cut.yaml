# A fibre is cut in the second iteration, and is back on a longer path 50 ms later
version: 1
fabric:
  kind: sites
  sites: 2
  site: {kind: rail, servers: 2, gpus_per_server: 1, nic: {rate: 400 Gb/s, delay: 1 us}}
  long_haul: {distance: 200 km, transceiver: 400ZR+, wavelengths: 2}
# This algorithm is ideal, as if NCCL were tuned. `algorithm: nccl` has its default buffers and time-outs.
workload: {kind: collective, op: all_reduce, size: 1 GiB}
events:
  - {kind: cut, link: [site0, site1], iteration: 1, at: 10 ms, switch_time: 50 ms, detour: 500 km}
iterations: 4
