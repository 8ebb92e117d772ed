"""Runs the models on a scenario, and lists what each leaves out."""
