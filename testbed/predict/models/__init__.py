"""The models that `predict` runs. Each is a `Model`."""
