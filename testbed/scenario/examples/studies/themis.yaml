question: How slow must a second dimension be before Themis no longer helps?
scenario: themis
set: {workload.chunks: 16, warmup: 0}
vary:
  fabric.dims.1.rate: [800 Gb/s, 400 Gb/s, 200 Gb/s, 100 Gb/s]
  workload.algorithm: [hierarchical, themis]
