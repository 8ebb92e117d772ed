"""Scenarios, closed forms and helpers that the tests and the benchmarks share."""
