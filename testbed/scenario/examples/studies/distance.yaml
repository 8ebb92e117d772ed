question: At what distance between two sites is training Llama-3.1-8B 10% slower than in one site?
scenario: llama-sites
set: {fabric.long_haul.transceiver: auto, iterations: 1}
vary:
  fabric.long_haul.distance: [10 km, 50 km, 100 km, 200 km, 400 km, 700 km, 1000 km, 1200 km, 1400 km]
  workload.placement: {stages across sites: [tp, dp, pp], replicas across sites: [tp, pp, dp]}
  nccl: [default, tuned]
baseline: llama-3d
threshold: 10%
