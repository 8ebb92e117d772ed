"""Circuit scheduling, with no I/O: policies choose the circuits, and controllers decide when they change."""
