# A small transformer is really trained over a lossy fabric that resends nothing
version: 1
fabric:
  kind: rail
  servers: 4
  gpus_per_server: 1
  nic: {rate: 100 Gb/s, delay: 1 us, loss: 1%}
transport: best-effort
workload: {kind: train, hadamard: true}
iterations: 20
