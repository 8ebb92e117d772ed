# The Themis paper's worked example: 7 units of 0.48 ms, where `algorithm: hierarchical` takes 8
version: 1
fabric:
  kind: dims
  dims:
    - {shape: switch, size: 4, rate: 800 Gb/s, delay: 350 ns}
    - {shape: switch, size: 4, rate: 400 Gb/s, delay: 850 ns}
workload: {kind: collective, op: all_reduce, size: 256 MB, algorithm: themis, chunks: 4}
iterations: 1
