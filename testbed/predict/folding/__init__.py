"""Folds a symmetric job onto a few of its ranks, which have the same iteration time."""
