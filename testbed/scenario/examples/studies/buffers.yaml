question: What does a shallow buffer cost at 400 km, and how much spare capacity cures it?
scenario: shallow-buffer
vary:
  fabric.long_haul.wavelengths: [1, 2, 3]
  fabric.long_haul.buffer: [20 MB, 400 MB]
scales: [256, 128]
