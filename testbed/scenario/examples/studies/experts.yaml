question: Can photonic rails match electrical ones for a mixture of experts, and at what switch time?
scenario: qwen-experts
vary:
  fabric:
    H100 electrical:
      {kind: rail, gpu: h100, servers: 8, gpus_per_server: 8, nic: {rate: 400 Gb/s, delay: 1 us}}
    H100 photonic 10 us:
      {kind: ocs, gpu: h100, servers: 8, gpus_per_server: 8, nic: {rate: 400 Gb/s, delay: 1 us},
       ocs: {policy: provisioned, switch_time: 10 us}}
    H100 photonic 1 ms:
      {kind: ocs, gpu: h100, servers: 8, gpus_per_server: 8, nic: {rate: 400 Gb/s, delay: 1 us},
       ocs: {policy: provisioned, switch_time: 1 ms}}
    H100 photonic 25 ms:
      {kind: ocs, gpu: h100, servers: 8, gpus_per_server: 8, nic: {rate: 400 Gb/s, delay: 1 us},
       ocs: {policy: provisioned, switch_time: 25 ms}}
    GB200 electrical:
      {kind: rail, gpu: gb200, servers: 2, gpus_per_server: 32, nic: {rate: 400 Gb/s, delay: 1 us}}
    GB200 photonic 10 us:
      {kind: ocs, gpu: gb200, servers: 2, gpus_per_server: 32, nic: {rate: 400 Gb/s, delay: 1 us},
       ocs: {policy: provisioned, switch_time: 10 us}}
    GB200 photonic 1 ms:
      {kind: ocs, gpu: gb200, servers: 2, gpus_per_server: 32, nic: {rate: 400 Gb/s, delay: 1 us},
       ocs: {policy: provisioned, switch_time: 1 ms}}
    GB200 photonic 25 ms:
      {kind: ocs, gpu: gb200, servers: 2, gpus_per_server: 32, nic: {rate: 400 Gb/s, delay: 1 us},
       ocs: {policy: provisioned, switch_time: 25 ms}}
