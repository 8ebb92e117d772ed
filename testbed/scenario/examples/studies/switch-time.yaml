question: At what switch time is training Llama-3.1-8B on circuits 10% slower than on electrical rails?
scenario: llama-3d
set: {fabric.kind: ocs, fabric.ocs.ports_per_gpu: 2, iterations: 1}
vary:
  fabric.ocs.switch_time: [0 ms, 10 ms, 50 ms, 100 ms, 500 ms, 1 s]
  fabric.ocs.policy: [on-demand, provisioned]
baseline: llama-3d
threshold: 10%
