"""Plain PyTorch scripts, which a scenario can name by their file names."""
