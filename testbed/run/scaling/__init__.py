"""Chooses a run's byte factor and time factor, and estimates its wall time and memory."""
