"""`algorithm: nccl`: the tuner that picks as NCCL 2.27 does, and the messages of each algorithm that it can pick."""
