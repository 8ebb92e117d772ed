question: How fast must scale-up links be for an all-to-all to do without spines?
scenario: ring-all-reduce
set: {workload.op: all_to_all, workload.algorithm: direct, iterations: 1, warmup: 0}
vary:
  fabric.scale_up.rate: [200 Gb/s, 400 Gb/s, 900 Gb/s, 3600 Gb/s]
  fabric.spines: [0, 1]
