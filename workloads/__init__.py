"""What the ranks do: plans, collective algorithms, model parallelism, and the runtime that executes them on gloo."""
