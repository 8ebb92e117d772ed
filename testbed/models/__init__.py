"""Analytical predictions. Nothing here reaches a running rank, and nothing here is fitted to a run."""
