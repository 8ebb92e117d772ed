"""Sweeps: one scenario over a grid of settings. A study is a sweep in a YAML file."""
