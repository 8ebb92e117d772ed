"""What the ranks do: plans, collective algorithms, model shapes, and the runtime that executes them on gloo."""
