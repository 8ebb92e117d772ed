"""Reads other simulators' input files into scenarios, and writes them from scenarios."""
