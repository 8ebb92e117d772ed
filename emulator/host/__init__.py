"""Calls to the operating system: programs, namespaces, scheduling and CPU pressure."""
