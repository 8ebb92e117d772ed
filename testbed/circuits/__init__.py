"""Joins a plan to a fabric's circuit switches, for the models and for the emulation."""
