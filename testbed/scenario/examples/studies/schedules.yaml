question: Which pipeline schedule suits which distance between two sites, under tuned NCCL?
scenario: pipeline-sites
vary:
  fabric.long_haul.distance: [1 km, 1000 km, 4000 km, 10000 km]
  workload.schedule: [gpipe, 1f1b, zero-bubble, zbv, dualpipe]
