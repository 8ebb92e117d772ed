# How far apart sites may be for Llama-3.1-8B, with pipeline stages or with replicas across them, under default and tuned NCCL
scenario: llama-sites
set: {fabric.long_haul.transceiver: auto, iterations: 1}
vary:
  fabric.long_haul.distance: [10 km, 400 km, 1000 km, 1400 km]
  workload.placement: [[tp, dp, pp], [tp, pp, dp]]
  nccl: [default, tuned]
baseline: llama-3d
