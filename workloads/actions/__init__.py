"""Expands a plan into each rank's operations and messages."""
