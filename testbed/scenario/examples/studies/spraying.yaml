question: Do spraying and adaptive routing beat ECMP for an MoE layer's all-to-alls?
scenario: roce-experts
set: {iterations: 1}
vary:
  transport.routing: [ecmp, spray, adaptive]
repeat: 3
