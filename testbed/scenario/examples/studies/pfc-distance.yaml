question: How does training time under PFC depend on the distance between two sites and their buffer?
scenario: roce-sites
vary:
  fabric.long_haul.distance: [10 km, 80 km, 400 km]
  fabric.long_haul.buffer: [10 MB, 50 MB, 500 MB]
