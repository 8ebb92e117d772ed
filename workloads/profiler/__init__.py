"""Reads the files that torch.profiler writes on real GPUs, and makes a trace of one step."""
