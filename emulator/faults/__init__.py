"""Timed events and background flows, as data."""
