# Skewed flows whose popular pairs shift, on circuits that learn them beside a slower ring of packet links
fabric:
  kind: ocs
  servers: 8
  gpus_per_server: 1
  nic: {rate: 400 Gb/s, delay: 1 us}
  ocs: {policy: r-bma, switch_time: 500 us}
  packet: {rate: 100 Gb/s, delay: 1 us, shape: ring}
workload: {kind: traffic, flows: 200, size: [10 MB, 10 MB, 100 MB], interval: 1 ms, skew: 1.5, shifts: 3}
iterations: 1
