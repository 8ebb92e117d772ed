"""Launches a run from the user's process, monitors it and gives its verdict."""
