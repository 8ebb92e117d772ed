# Two NICs overrun one wavelength, and the gateway's buffer holds a tenth of a round trip
version: 1
fabric:
  kind: sites
  sites: 2
  site: {kind: rail, servers: 2, gpus_per_server: 1, nic: {rate: 400 Gb/s, delay: 1 us}}
  long_haul: {distance: 400 km, transceiver: 400ZR+, wavelengths: 1, buffer: 20 MB}
transport: reno
workload:
  kind: steps
  steps:
    - {op: all_reduce, size: 500 MB, groups: [[0, 2], [1, 3]]}
warmup: 3
iterations: 6
