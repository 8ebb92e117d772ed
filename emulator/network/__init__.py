"""The running emulation: Mininet nodes, probes, captures, circuit switching and fault injection."""
