question: What does an incast cost a flow that is no part of it, under PFC alone and under DCQCN?
scenario: roce-victim
vary:
  transport.congestion_control: [none, dcqcn]
