"""Reads Megatron's arguments from a launch script or a log, and makes a scenario of them."""
