# gloo's own all-reduce between two sites 20 ms apart (round trip), held back by its window
version: 1
fabric:
  kind: graph
  gpus: [west-0, west-1, east-0, east-1]
  switches: [west, east]
  links:
    - {a: west-0, b: west, rate: 400 Gb/s, delay: 1 us}
    - {a: west-1, b: west, rate: 400 Gb/s, delay: 1 us}
    - {a: east-0, b: east, rate: 400 Gb/s, delay: 1 us}
    - {a: east-1, b: east, rate: 400 Gb/s, delay: 1 us}
    - {a: west, b: east, rate: 400 Gb/s, delay: 10 ms}
workload: {kind: collective, op: all_reduce, size: 25 MiB, algorithm: gloo}
iterations: 1
warmup: 1
