# What an incast costs a flow that is no part of it, under PFC alone and under DCQCN
scenario: roce-victim
vary:
  transport.congestion_control: [none, dcqcn]
