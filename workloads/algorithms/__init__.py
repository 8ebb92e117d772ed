"""Collective algorithms, one to a module. `catalogue` has them by the names that scenarios use."""
