"""Parses scenario files into settings. It builds nothing and runs nothing."""
