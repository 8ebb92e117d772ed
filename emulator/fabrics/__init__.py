"""The kinds of fabric. Each has its settings and its builder in one module."""
