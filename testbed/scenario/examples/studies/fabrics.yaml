question: What are the step time, cost and power of a Clos, of rails alone and of photonic rails, at 1,024 GPUs?
scenario: llama-1024
vary:
  fabric:
    Clos:
      {kind: clos, radix: 64, gpu: h100, servers: 128, gpus_per_server: 8, nic: {rate: 400 Gb/s, delay: 1 us}}
    rail-optimised Clos:
      {kind: clos, radix: 64, rail_optimised: true, gpu: h100, servers: 128, gpus_per_server: 8,
       nic: {rate: 400 Gb/s, delay: 1 us}}
    rail-only:
      {kind: rail, gpu: h100, servers: 128, gpus_per_server: 8, nic: {rate: 400 Gb/s, delay: 1 us}}
    photonic rails:
      {kind: ocs, ocs: {technology: mems, policy: provisioned}, gpu: h100, servers: 128, gpus_per_server: 8,
       nic: {rate: 400 Gb/s, delay: 1 us}}
