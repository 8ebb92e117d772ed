"""Fits a GPU profile to measurements from the user's own cluster."""
