"""Builds a `Scenario` from its settings: the fabric, the plan, events and circuits."""
