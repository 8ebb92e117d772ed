"""The models that `predict` runs."""
