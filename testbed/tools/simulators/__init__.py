"""Import from, export to and comparison with other simulators."""
