"""Builds a `Scenario` from its settings. What needs a model is passed in."""
