"""Commands that are built on predictions and runs."""
