"""Predicts a scenario, and says how far to trust the prediction."""
