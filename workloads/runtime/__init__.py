"""Real PyTorch processes that execute a plan over gloo. They need no emulated network: loopback will do."""
