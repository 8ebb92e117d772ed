"""`load`: builds a scenario, with the choices that need a model."""
