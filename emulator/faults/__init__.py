"""Timed events and background flows: what a scenario asks for, and what that does to a fabric."""
