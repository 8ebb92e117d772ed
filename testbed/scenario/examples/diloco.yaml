# A small transformer is really trained on two sites, which sync every 8 steps
version: 1
fabric:
  kind: sites
  sites: 2
  site: {kind: rail, servers: 2, gpus_per_server: 1, nic: {rate: 400 Gb/s, delay: 1 us}}
  long_haul: {distance: 10 km, transceiver: 400ZR}
# Its calls are gloo's own, so NCCL's buffers play no part.
workload: {kind: train, strategy: diloco, sync_every: 8}
