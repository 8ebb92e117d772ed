"""Compares a simulator's output with a run. Each output format has one reader."""
