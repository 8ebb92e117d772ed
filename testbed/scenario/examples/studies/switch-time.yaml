# How slow a circuit switch may be for Llama-3.1-8B, under both policies
scenario: llama-3d
set: {fabric.kind: ocs, fabric.ocs.ports_per_gpu: 2, iterations: 1}
vary:
  fabric.ocs.switch_time: [0 ms, 10 ms, 50 ms, 100 ms, 500 ms, 1 s]
  fabric.ocs.policy: [on-demand, provisioned]
