"""The `train` workload's program: a small transformer that is really trained."""
