"""One iteration's tasks, and the types in which collective algorithms are written."""
